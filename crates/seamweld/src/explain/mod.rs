//! What a call does, why, and how fast: as data, as a table, and as a page.
//!
//! [`Call::explain`](crate::Call::explain) and [`GridKernel::explain`](crate::GridKernel::explain) give the data.

mod table;

use seamweld_page::Page;
use serde_json::json;

pub use seamweld_compiler::report::*;
pub use table::table;

/// A page shows this many lines of each listing. `emit` has them all.
const MOST_LINES: usize = 2000;
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/charts.js"),
    include_str!("page/lists.js"),
    include_str!("page/inspector.js"),
    include_str!("page/start.js"),
);

/// All but the tasks, which [`chrome_trace`](crate::chrome_trace) takes.
pub fn json(explanation: &Explanation) -> String {
    json!(explanation).to_string()
}

/// One HTML page that needs no other file.
pub fn page(explanation: &Explanation, title: &str) -> String {
    let mut data = json!(explanation);
    let listing = |Kernel { ir, assembly }: &Kernel| json!({"ir": shortened(ir), "assembly": shortened(assembly)});
    data["kernels"] = explanation.kernels.iter().map(listing).collect();
    data["title"] = title.into();
    data["tasks"] = timeline(explanation).iter().map(|slice| json!(slice)).collect();
    let (style, body) = (include_str!("page/page.css"), include_str!("page/page.html"));
    Page { title, style, body, script: Some((&data.to_string(), SCRIPT)) }.to_html()
}

fn shortened(listing: &str) -> String {
    match listing.match_indices('\n').nth(MOST_LINES) {
        Some((end, _)) => {
            format!("{}\n… and {} more lines", &listing[..end], listing[end..].lines().count())
        }
        None => listing.into(),
    }
}

/// Slices of a launch, a worker, and a start and an end in nanoseconds. A worker's tasks of one launch are one slice.
fn timeline(explanation: &Explanation) -> Vec<[u64; 4]> {
    let mut slices = Vec::from_iter(explanation.tasks.iter().map(|task| {
        let [_, start, end] = task.times.map(|time| time.as_nanos() as u64);
        [task.launch as u64, task.worker as u64, start, end]
    }));
    slices.sort_by_key(|[_, worker, start, _]| (*worker, *start));
    slices.dedup_by(|next, slice| {
        let goes_on = next[..2] == slice[..2] && next[2] < slice[3] + 500;
        slice[3] = if goes_on { next[3] } else { slice[3] };
        goes_on
    });
    slices
}
