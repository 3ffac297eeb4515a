//! The times of a call's tasks, in the format that Chrome's trace viewer and Perfetto read.

use std::time::Duration;

use serde_json::json;

use crate::TaskTime;

/// `tasks` as JSON: a row for each worker, with a slice for each task and for each wait that is long enough to see.
pub fn chrome_trace(tasks: &[TaskTime]) -> String {
    let mut events = Vec::new();
    for TaskTime { summary, launch, tiles, worker, times: [claimed, started, ended] } in tasks {
        let mut slice = |name: &str, start: Duration, end: Duration| {
            let [start, length] = [start, end - start].map(|time| time.as_secs_f64() * 1e6);
            let details =
                json!({"launch": launch, "first_tile": tiles.start, "tiles": tiles.len()});
            events.push(json!({"name": name, "ph": "X", "pid": 0, "tid": worker, "ts": start, "dur": length, "args": details}));
        };
        if *started - *claimed > Duration::from_nanos(200) {
            slice("wait", *claimed, *started);
        }
        slice(summary, *started, *ended);
    }
    json!({"traceEvents": events}).to_string()
}
