//! The table of one Test.

use super::table::{Row, Style};
use crate::outcome::gbps;
use crate::session::Session;
use crate::{Executor, Iterations, Outcome, Transfer, TransferTime, rating};

fn row(name: String, [rate, milliseconds]: [f64; 2], bytes: Option<usize>, remark: String) -> Row {
    let bytes = bytes.map_or(String::new(), |bytes| format!("{bytes:12} bytes "));
    Row::Cells(vec![
        name,
        format!("{rate:8.3} GB/s "),
        format!("{milliseconds:8.3} ms "),
        bytes,
        remark,
    ])
}

pub(crate) fn table(session: &Session, transfers: &[Transfer], outcome: &Outcome) -> String {
    let mut rows = Vec::new();
    for executor in &outcome.executors {
        let Executor { rank, kind, index } = executor.executor;
        let total: f64 =
            executor.transfers.iter().map(|&number| outcome.transfers[number].rate()).sum();
        let (of_rank, host) = match session.has_ranks() {
            true => (format!("Rank {rank} "), format!(" [{}]", session.machines[rank].host)),
            false => Default::default(),
        };
        let (name, remark) = (
            format!(" Executor: {of_rank}{} {index:02} ", kind.name()),
            format!(" {total:7.3} GB/s (sum){host}"),
        );
        rows.extend([
            Row::Rule,
            row(name, [executor.rate(), executor.milliseconds], Some(executor.bytes), remark),
            Row::Rule,
        ]);
        for &number in &executor.transfers {
            let (transfer, times) = (&transfers[number], &outcome.transfers[number]);
            let [sources, by, destinations] = transfer.spell(session.has_ranks());
            let route = format!(" {sources} -> {by}:{} -> {destinations}", transfer.sub_executors);
            rows.push(row(
                format!("Transfer {number:<4} "),
                [times.rate(), times.milliseconds()],
                Some(times.bytes),
                route,
            ));
            rows.extend(details(&session.style, times));
        }
    }
    let slowest =
        outcome.executors.iter().map(|executor| executor.milliseconds).fold(0.0, f64::max);
    let overhead = format!(" Overhead {:.3} ms", outcome.milliseconds - slowest);
    rows.extend([
        Row::Rule,
        row(
            "Aggregate (CPU) ".into(),
            [outcome.rate(), outcome.milliseconds],
            Some(outcome.bytes()),
            overhead,
        ),
        Row::Rule,
    ]);
    if matches!(session.settings.iterations, Iterations::For(_)) {
        rows.extend([
            Row::Cells(vec![
                "# Iters Run:".into(),
                format!("{} ", outcome.transfers[0].passes.len()),
            ]),
            Row::Rule,
        ]);
    }
    session.style.table(&rows, Some(4))
}

fn details(style: &Style, times: &TransferTime) -> Vec<Row> {
    let timed = |name, time| row(name, [gbps(times.bytes, time), time], None, String::new());
    let mut rows = Vec::new();
    if style.shows_passes {
        let mut passes: Vec<_> = (1..).zip(&times.passes).collect();
        passes.sort_by(|a, b| a.1.total_cmp(b.1));
        rows.extend(
            passes.into_iter().map(|(number, &time)| timed(format!("Iter {number:03}    "), time)),
        );
        rows.push(row("StandardDev ".into(), times.deviations(), None, String::new()));
    }
    rows.extend(
        style
            .percentiles
            .iter()
            .map(|&percent| timed(format!("p{percent} "), times.percentile(percent))),
    );
    if !rows.is_empty() {
        rows.push(Row::Rule);
    }
    rows
}

/// What TransferBench's table has no column for.
pub(crate) fn notes(session: &Session, transfers: &[Transfer], outcome: &Outcome) -> Vec<String> {
    let note = |(number, (transfer, times)): (usize, (&Transfer, &TransferTime))| {
        let share = rating::rate(transfer, times.rate(), &session.machines).map(|it| {
            format!(
                "uses {:.1}% of {}, which is rated for {:.1} GB/s",
                100.0 * it.share,
                it.link,
                it.rated_gbps
            )
        });
        let facts: Vec<_> =
            times.transport.iter().map(|name| format!("went by {name}")).chain(share).collect();
        (!facts.is_empty()).then(|| format!("[INFO] #{number} {}", facts.join(" and ")))
    };
    transfers.iter().zip(&outcome.transfers).enumerate().filter_map(note).collect()
}
