//! The spellings that `bishengir-compile` accepts.

use std::ffi::OsString;

use seamweld::{Flags, Options};

/// Its manual prints an en dash for two hyphens.
const DASHES: [char; 3] = ['-', '\u{2013}', '\u{2014}'];

/// `words` with each of that program's options as `--option=NAME=VALUE`.
pub fn respell(words: Vec<OsString>) -> Vec<OsString> {
    if !words
        .get(1)
        .is_some_and(|command| ["run", "compile", "explain"].iter().any(|own| command == own))
    {
        return words;
    }
    let (mut words, mut respelt) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next_if(|word| word != "--") {
        let option = word.to_str().filter(|text| text.starts_with(DASHES));
        let option = option.unwrap_or_default().trim_start_matches(DASHES);
        respelt.push(match option.split('=').next().unwrap_or_default() {
            "target" => format!("--{option}").into(),
            name if !Flags::has(name) => word,
            name if name == option && Flags::default().set(name, "true").is_err() => {
                format!("--option={name}={}", words.next().unwrap_or_default().display()).into()
            }
            _ => format!("--option={option}").into(),
        });
    }
    respelt.into_iter().chain(words).collect()
}

pub fn parse_option(text: &str) -> seamweld::Result<(String, String)> {
    let (name, value) = text.split_once('=').unwrap_or((text, "true"));
    Flags::default().set(name, value).map(|()| (name.to_owned(), value.to_owned()))
}

pub fn parse_target(name: &str) -> seamweld::Result<String> {
    Options::default().set_target(name).map(|()| name.to_owned())
}
