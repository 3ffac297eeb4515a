//! What the commands write: results, notes and files.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use seamweld::{TaskTime, chrome_trace, write_atomically};

/// Writes a result to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", harmless(text.trim_end())) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write the result: {cause}")
        }
        _ => Ok(()),
    }
}

/// Writes progress or an error to standard error.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// Names come from the model's file, and must not be able to drive a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(
        |character: char| character.is_control() && !matches!(character, '\n' | '\t'),
        "\u{fffd}",
    )
}

/// A name within a row, which must not pass for another row.
pub fn one_line(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}

/// Refuses, before any work is spent on it, a path at which no file can be.
pub fn check_place(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    let has_folder = Path::new(".").join(path).parent().is_some_and(Path::is_dir);
    ensure!(has_folder, "cannot write {}: its folder does not exist", path.display());
    Ok(())
}

pub fn save_trace(path: &Path, tasks: &[TaskTime]) -> seamweld::Result<()> {
    write_atomically(path, |file| file.write_all(chrome_trace(tasks).as_bytes()))
}
