//! TransferBench's command line.

use std::fs::{File, canonicalize};
use std::io::Read;
use std::path::Path;

use crate::config::Config;
use crate::error::{bail, ensure};
use crate::output::topology;
use crate::run::run;
use crate::session::Session;
use crate::{Console, Report, Result, Runner, Variables, grammar, presets};

const MOST_FILE_BYTES: u64 = 64 << 20;

/// Does what TransferBench would with these arguments and variables. `report` gets all that was measured, also if
/// the run then fails.
pub fn execute(
    words: &[String],
    mut variables: Variables,
    runner: &mut dyn Runner,
    console: &mut dyn Console,
    report: &mut Report,
) -> Result<()> {
    report.command = words.to_vec();
    let preset = words.first().and_then(|name| presets::find(name));
    preset
        .iter()
        .flat_map(|preset| preset.defaults)
        .for_each(|(name, value)| variables.prefer(name, value));
    let outcome = Session::new(variables, runner, console, report).and_then(|mut session| {
        match (words, preset) {
            ([], _) => {
                topology::print(&mut session, true);
                Ok(())
            }
            ([name, rest @ ..], _) if name == "cmdline" || name == "dryrun" => {
                inline(&mut session, name, rest)
            }
            ([_, rest @ ..], Some(preset)) => {
                read_size(&mut session, rest)?;
                preset.start(&mut session)
            }
            ([path, rest @ ..], None) => {
                let text = read_file(path, rest)?;
                let dump = session
                    .variables
                    .get("TB_DUMP_CFG_FILE")
                    .and_then(|dump| canonicalize(dump).ok());
                ensure!(
                    dump.is_none() || dump != canonicalize(path).ok(),
                    "TB_DUMP_CFG_FILE would overwrite {path}"
                );
                read_size(&mut session, rest)?;
                let config = Config::parse(path, &text, &session.machines)?;
                run(&mut session, config)
            }
        }
    });
    runner.finish(outcome)
}

fn is_size(word: &str) -> bool {
    grammar::exact_size(word).is_ok()
}

fn read_size(session: &mut Session, words: &[String]) -> Result<()> {
    let Some((word, rest)) = words.split_first() else { return Ok(()) };
    ensure!(!word.starts_with('-'), "the size, '{word}', is negative");
    let (bytes, is_exact) = grammar::size(word)?;
    ensure!(
        bytes.is_multiple_of(4),
        "the size, '{word}', is read as {bytes} bytes, but must be a multiple of 4"
    );
    let warnings = &mut session.variables.warnings;
    if !is_exact {
        warnings.push(format!(
            "The size '{word}' is read as {bytes} bytes: a size is digits and perhaps K, M or G"
        ));
    }
    if !rest.is_empty() {
        warnings.push(format!("'{}' is ignored: variables set all but the size, and a report's file is named as in --json=FILE", rest.join(" ")));
    }
    session.given_bytes = Some(bytes);
    Ok(())
}

fn read_file(path: &str, rest: &[String]) -> Result<String> {
    let mut bytes = Vec::new();
    if let Err(cause) =
        File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes))
    {
        let is_command = |word: &&String| {
            presets::find(word).is_some() || Path::new(word).exists() || *word == "cmdline"
        };
        let hint = match rest.first().filter(is_command) {
            Some(next) if is_size(path) => {
                format!("the arguments are swapped: write {next} {path}")
            }
            _ if path.contains("->") => format!("to run a line, write cmdline 256M \"{path}\""),
            _ => "it is none of the names that `presets` lists either".into(),
        };
        bail!("Unable to open transfer configuration file: [{path}]: {cause}; {hint}");
    }
    ensure!(bytes.len() as u64 <= MOST_FILE_BYTES, "{path} is over {MOST_FILE_BYTES} bytes");
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn inline(session: &mut Session, name: &str, words: &[String]) -> Result<()> {
    let usage =
        format!("{name} takes a size and then a line, as in {name} 64M \"1 4 (C0->C0->C0)\"");
    let Some((size, line)) = words.split_first() else { bail!("{usage}") };
    let is_swapped = match line.last() {
        Some(last) if size.contains(' ') => is_size(last),
        Some(_) if line[0].starts_with('-') => false,
        Some(last) => {
            is_size(last) && size.parse::<u8>().is_ok() && last.ends_with(char::is_alphabetic)
        }
        None => false,
    };
    ensure!(!is_swapped, "the arguments are swapped: {usage}");
    ensure!(!size.trim().contains(' '), "the size is missing: {usage}");
    read_size(session, &words[..1])?;
    let config = Config::parse(name, &line.join(" "), &session.machines)?;
    if name == "cmdline" {
        ensure!(config.tests().next().is_some(), "{}", config.warnings.first().unwrap_or(&usage));
        return run(session, config);
    }
    session.variables.warnings.extend(config.warnings.iter().cloned());
    session.begin(None)?;
    session.line(format!("Transfers to be executed (dry-run):\n{}", "=".repeat(80)));
    let mut transfers = config.tests().flat_map(|(_, transfers)| transfers).peekable();
    if transfers.peek().is_none() {
        session.line("<none>");
    }
    for (number, transfer) in transfers.enumerate() {
        session.line(format!("Transfer {number:5}: ({})", transfer.route(session.has_ranks())));
    }
    Ok(())
}
