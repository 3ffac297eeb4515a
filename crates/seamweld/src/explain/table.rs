//! An explanation for a terminal.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Explanation, Launch};

/// The kernels that get a row each. The others share one.
const MOST_ROWS: usize = 20;

/// A row for each distinct kernel, the slowest first; then why values are stored, and the limits.
pub fn table(explanation: &Explanation) -> String {
    let Explanation { device, target, inputs, launches, kernels, stages, .. } = explanation;
    let threads = if explanation.threads > 0 {
        format!(", threads: {}", explanation.threads)
    } else {
        String::new()
    };
    let nodes: usize = launches.iter().map(|launch| launch.nodes.len()).sum();
    let mut lines = vec![
        format!("device: {device}, {target}{threads}"),
        format!("inputs: {}", inputs.join(", ")),
        format!(
            "plan:   launches: {}, kernels: {}, fused nodes: {nodes}, stages: {}, arena: {}",
            launches.len(),
            kernels.len(),
            stages.len(),
            scaled(stages.iter().map(|stage| stage.arena_bytes).max().unwrap_or(0) as f64, "B"),
        ),
        format!("time:   {} a call", time(explanation.seconds)),
        String::new(),
    ];
    lines.extend(kernel_rows(explanation).into_iter().chain(reason_rows(explanation)));
    let limits = &explanation.limits;
    let bandwidths = limits
        .bandwidths
        .iter()
        .map(|(size, rate)| format!("{} from {}", scaled(*rate, "B/s"), scaled(*size, "B")));
    let arithmetic =
        limits.arithmetic.iter().map(|(name, rate)| format!("{} in {name}", scaled(*rate, "op/s")));
    for (title, rates) in
        [("memory", Vec::from_iter(bandwidths)), ("arithmetic", Vec::from_iter(arithmetic))]
    {
        lines
            .extend((!rates.is_empty()).then(|| format!("limit of {title}: {}", rates.join(", "))));
    }
    // A name from a model must not pass for a row.
    Vec::from_iter(lines.iter().map(|line| line.replace(char::is_control, "\u{fffd}"))).join("\n")
}

fn kernel_rows(Explanation { launches, kernels, .. }: &Explanation) -> Vec<String> {
    let total = |launches: &[&Launch]| launches.iter().map(|launch| launch.seconds).sum::<f64>();
    let mut rows = vec![Vec::new(); kernels.len()];
    launches.iter().for_each(|launch| rows[launch.kernel].push(launch));
    rows.sort_by(|a, b| total(b).total_cmp(&total(a)));
    let whole = total(&rows.concat()).max(f64::MIN_POSITIVE);
    let figures = |own: &[&Launch]| {
        format!("{:8} {:>10} {:6.1}%", own.len(), time(total(own)), 100.0 * total(own) / whole)
    };
    let row = |own: &Vec<&Launch>| {
        let weighted = own
            .iter()
            .map(|launch| Some(launch.share()?.0 * launch.seconds / total(own)))
            .sum::<Option<f64>>();
        let limit = weighted
            .zip(own[0].share())
            .map_or("-".into(), |(share, (_, name))| format!("{:3.0}% {name}", 100.0 * share));
        let Launch { kernel, summary, name, tiles, .. } = own[0];
        let tuned = if own[0].tuned.is_some() { ", tuned" } else { "" };
        let origin = if name.is_empty() { String::new() } else { format!(", for '{name}'") };
        format!(
            "{:>6} {}  {limit:15} {tiles:6}  {summary}{tuned}{origin}",
            format!("k{kernel}"),
            figures(own)
        )
    };
    let (shown, rest) = rows.split_at(rows.len().min(MOST_ROWS));
    let others = (!rest.is_empty()).then(|| {
        format!("{:>6} {}  {} more kernels", "others", figures(&rest.concat()), rest.len())
    });
    let heading = "kernel launches       time of call  of its limit     tiles  work".to_owned();
    [heading]
        .into_iter()
        .chain(shown.iter().map(row))
        .chain(others)
        .chain([String::new()])
        .collect()
}

fn reason_rows(explanation: &Explanation) -> Vec<String> {
    let mut reasons = BTreeMap::<_, (usize, usize)>::new();
    for buffer in explanation.buffers.iter().filter(|buffer| buffer.offset.is_some()) {
        let (bytes, count) = reasons.entry(buffer.reason.unwrap_or_default()).or_default();
        (*bytes, *count) = (*bytes + buffer.bytes, *count + 1);
    }
    let mut reasons = Vec::from_iter(reasons);
    reasons.sort_by_key(|(_, (bytes, _))| std::cmp::Reverse(*bytes));
    let rows = reasons.iter().map(|(reason, (bytes, count))| {
        format!("{count:6} {:>10}  {reason}", scaled(*bytes as f64, "B"))
    });
    let all = ["values      bytes  are stored, and not fused, because".to_owned()]
        .into_iter()
        .chain(rows)
        .chain([String::new()]);
    all.filter(|_| !reasons.is_empty()).collect()
}

fn time(seconds: f64) -> String {
    format!("{:.2?}", Duration::from_secs_f64(seconds))
}

/// Three digits, and a decimal prefix.
fn scaled(amount: f64, unit: &str) -> String {
    let power = (amount.max(1.0).log10() as usize / 3).min(5);
    let number = amount / 1000_f64.powi(power as i32);
    let decimals = if power == 0 { 0 } else { 2_usize.saturating_sub(number.log10() as usize) };
    format!("{number:.decimals$} {}{unit}", ["", "k", "M", "G", "T", "P"][power])
}
