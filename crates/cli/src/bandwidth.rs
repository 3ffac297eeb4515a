//! `seamweld bandwidth`: the terminal, and the options that TransferBench does not have.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, process};

use indicatif::{ProgressBar, ProgressStyle};
use seamweld_bandwidth::{Bench, Console, Error, Report, Result, Runner, Variables, execute};

use crate::output::{check_place, harmless, note, print};

/// Shorter runs get no progress bar.
const MANY_TESTS: usize = 8;

/// The arguments, if this command line is for `bandwidth`.
pub fn own_words(words: &[OsString]) -> Option<&[OsString]> {
    let (program, rest) = words.split_first()?;
    if Path::new(program).file_name()?.as_encoded_bytes().starts_with(b"TransferBench") {
        return Some(rest);
    }
    rest.split_first().filter(|(command, _)| *command == "bandwidth").map(|(_, rest)| rest)
}

/// Returns the exit status. As in TransferBench, errors go where the tables do.
pub fn main(words: &[OsString]) -> u8 {
    let mut terminal = Terminal { is_silent: false, uses_stderr: false, bar: None };
    let outcome = Options::parse(words).and_then(|options| run(&options, &mut terminal));
    terminal.bar.take().inspect(ProgressBar::finish_and_clear);
    outcome
        .inspect_err(|error| terminal.line(&format!("[ERROR] {error}")))
        .map_or_else(|error| error.status(), |()| 0)
}

fn run(options: &Options, terminal: &mut Terminal) -> Result<()> {
    terminal.uses_stderr = options.documents.iter().any(|(_, path)| path.is_none());
    let baseline = options.baseline.as_deref().map(read_baseline).transpose()?;
    let variables = Variables::from_environment();
    let mut bench = Bench::join(&variables, terminal)?;
    terminal.is_silent = !bench.speaks();
    let mut report = Report::default();
    let outcome =
        execute(&options.words, variables, &mut bench, terminal, &mut report).and_then(|()| {
            match &baseline {
                Some(baseline) => report.compare(baseline, options.tolerance, terminal),
                None => Ok(()),
            }
        });
    terminal.is_silent = !bench.speaks();
    report.error = outcome.as_ref().err().map(Error::to_string);
    let save = |(format, path): &(Format, Option<PathBuf>)| match path {
        Some(_) if report.tests.is_empty() && outcome.is_err() => Ok(()),
        Some(path) if report.tests.is_empty() && path.is_file() => Err(Error::new(format_args!(
            "nothing was measured, so {} is left as it was",
            path.display()
        ))),
        _ => write(&format.render(&report), path.as_deref()),
    };
    let written: Vec<_> =
        options.documents.iter().filter(|_| bench.rank() == 0).map(save).collect();
    written.into_iter().fold(outcome, Result::and)
}

fn read_baseline(path: &Path) -> Result<Report> {
    let report =
        fs::read_to_string(path).map_err(Error::new).and_then(|text| Report::from_json(&text));
    report.map_err(|cause| {
        Error::new(format_args!("cannot read the baseline {}: {cause}", path.display()))
    })
}

fn write(document: &str, path: Option<&Path>) -> Result<()> {
    match path {
        None => print(document).map_err(Error::new),
        Some(path) => seamweld::write_atomically(path, |file| file.write_all(document.as_bytes()))
            .map_err(Error::new),
    }
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Html,
}

impl Format {
    fn render(self, report: &Report) -> String {
        match self {
            Self::Json => report.to_json(),
            Self::Html => report.to_html(),
        }
    }
}

struct Options {
    /// TransferBench's own. A config line may begin with a minus, so only `--` starts an option.
    words: Vec<String>,
    /// Without a path, a document goes to standard output.
    documents: Vec<(Format, Option<PathBuf>)>,
    baseline: Option<PathBuf>,
    /// In percent.
    tolerance: f64,
}

impl Options {
    fn parse(words: &[OsString]) -> Result<Self> {
        let mut options =
            Self { words: Vec::new(), documents: Vec::new(), baseline: None, tolerance: 10.0 };
        let mut words = words.iter().map(|word| word.to_string_lossy().into_owned()).peekable();
        while let Some(word) = words.next() {
            let (name, attached) = word
                .split_once('=')
                .map_or((&*word, None), |(name, value)| (name, Some(value.to_owned())));
            let missing = || Error::new(format_args!("{name} needs a value"));
            match name {
                "--help" | "-h" => options.words.insert(0, "help".into()),
                "--json" | "--html" => {
                    let format = if name == "--json" { Format::Json } else { Format::Html };
                    let is_file =
                        |next: &String| next.to_lowercase().ends_with(&name.replace("--", "."));
                    options.documents.push((
                        format,
                        attached.or_else(|| words.next_if(is_file)).map(PathBuf::from),
                    ));
                }
                "--baseline" => {
                    options.baseline =
                        Some(attached.or_else(|| words.next()).ok_or_else(missing)?.into())
                }
                "--tolerance" => {
                    let text = attached.or_else(|| words.next()).ok_or_else(missing)?;
                    let percent = text
                        .trim_end_matches('%')
                        .parse()
                        .ok()
                        .filter(|it| (0.0..100.0).contains(it));
                    options.tolerance = percent.ok_or_else(|| {
                        Error::new(format_args!(
                            "the tolerance '{text}' is not a percentage below 100"
                        ))
                    })?;
                }
                _ if name.starts_with("--") => {
                    return Err(Error::new(format_args!(
                        "there is no option {name}; there are --json, --html, --baseline and --tolerance"
                    )));
                }
                _ => options.words.push(word),
            }
        }
        options.check_documents().map(|()| options)
    }

    /// Before a long run, and before anything is overwritten.
    fn check_documents(&self) -> Result<()> {
        if self.documents.iter().filter(|(_, path)| path.is_none()).count() > 1 {
            return Err(Error::new(
                "only one document can go to standard output; use --json=FILE or --html=FILE",
            ));
        }
        let inputs = self.words.first().map(Path::new).into_iter().chain(self.baseline.as_deref());
        let inputs: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
        for path in self.documents.iter().filter_map(|(_, path)| path.as_ref()) {
            if path.canonicalize().is_ok_and(|path| inputs.contains(&path)) {
                return Err(Error::new(format_args!(
                    "cannot write {}: this run reads it",
                    path.display()
                )));
            }
            check_place(path).map_err(Error::new)?;
        }
        Ok(())
    }
}

struct Terminal {
    is_silent: bool,
    uses_stderr: bool,
    /// It shows only on a terminal, and has no thread of its own to disturb a measurement.
    bar: Option<ProgressBar>,
}

impl Console for Terminal {
    fn line(&mut self, text: &str) {
        let show = || match self.uses_stderr {
            true => note(text),
            // Nobody would see the rest of a run that may take hours.
            false => {
                writeln!(io::stdout(), "{}", harmless(text)).unwrap_or_else(|_| process::exit(1))
            }
        };
        match &self.bar {
            _ if self.is_silent => {}
            Some(bar) => bar.suspend(show),
            None => show(),
        }
    }

    fn progress(&mut self, done: usize, total: Option<usize>) {
        if self.is_silent || total.is_some_and(|total| total < MANY_TESTS) {
            return;
        }
        let start = || {
            let (bar, template) = match total {
                Some(total) => {
                    (ProgressBar::new(total as u64), "{wide_bar} {pos}/{len} Tests, {eta} left")
                }
                None => (ProgressBar::no_length(), "{pos} Tests in {elapsed}"),
            };
            bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        };
        self.bar.get_or_insert_with(start).set_position(done as u64);
    }

    fn pause(&mut self) {
        _ = io::stdin().read_line(&mut String::new());
    }
}
