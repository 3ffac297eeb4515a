//! What a run prints and saves.
//!
//! Some parsers take every line that has `sum` and no `=` for an executor's row, so no other line may be one.

#![forbid(unsafe_code)]

mod html;
pub(crate) mod report;
pub(crate) mod results;
pub(crate) mod table;
pub(crate) mod topology;

use crate::Pattern;
use crate::session::Session;
use crate::variables::Listed;

/// The version of TransferBench whose language this is.
const VERSION: &str = "1.69.00";

pub(crate) fn banner(session: &mut Session) {
    let mode = match session.machines.len() {
        1 => "Single-node mode".into(),
        ranks => format!("Multi-node mode: {ranks} ranks"),
    };
    let (ours, rule) = (env!("CARGO_PKG_VERSION"), "=".repeat(100));
    session.line(format!(
        "TransferBench v{VERSION} (seamweld:{ours}) (with NIC support) ({mode})\n{rule}"
    ));
}

/// The banner, the variables, and the warnings so far.
pub(crate) fn heading(session: &mut Session) {
    if !session.style.is_csv {
        banner(session);
    }
    let settings = session.variables.listing.iter().filter_map(|listed| match listed {
        Listed::Variable { name, value, .. } => Some((name.to_string(), value.clone())),
        Listed::Heading(_) => None,
    });
    session.report.variables = settings.collect();
    if !session.style.hides_variables {
        variables(session);
    }
    std::mem::take(&mut session.variables.warnings)
        .into_iter()
        .for_each(|warning| session.warn(warning));
    if let Pattern::Compressible(shares) = session.settings.pattern
        && session.variables.is_on("TB_DUMP_LINES")
    {
        let mut words = [[0; 16]; 100];
        session.settings.pattern.source(0, 0, 0, words.as_flattened_mut());
        for (number, line) in words.iter().enumerate() {
            let digits: String =
                line.iter().map(|word| format!("{:08x}", word.swap_bytes())).collect();
            session.line(format!(
                "Line {number:2} (kind {}): {digits}",
                crate::pattern::class(&shares, number)
            ));
        }
    }
}

pub(crate) fn variables(session: &mut Session) {
    let is_csv = session.style.is_csv;
    if is_csv {
        session.line(format!("EnvVar,Value,Description,(TransferBench v{VERSION})"));
    }
    for (position, listed) in session.variables.listing.clone().into_iter().enumerate() {
        match listed {
            Listed::Heading(_) if is_csv => {}
            Listed::Heading(title) if position == 0 => {
                session.line(format!("{:38}(Suppress by setting HIDE_ENV=1)", format!("[{title}]")))
            }
            Listed::Heading(title) => session.line(format!("\n[{title}]")),
            Listed::Variable { name, value, meaning } if is_csv => session.line(format!(
                "{name:<20},{},{}",
                table::csv_cell(&format!("{value:>12}")),
                table::csv_cell(meaning)
            )),
            Listed::Variable { name, value, meaning } => {
                session.line(format!("{name:<20} = {value:>12} : {meaning}"))
            }
        }
    }
    session.line("");
}

/// TransferBench prints this before its rows, though it does not describe them.
pub(crate) fn csv_header(session: &mut Session) {
    if session.style.is_csv {
        session.line("Test#,Transfer#,NumBytes,Src,Exe,Dst,CUs,BW(GB/s),Time(ms),SrcAddr,DstAddr");
    }
}
