//! A report as one page, with no script and nothing to fetch.

use std::collections::{BTreeMap, BTreeSet};

use seamweld_page::{Page, escape};

use crate::{Figure, Grid, Report};

const COLOURS: [&str; 8] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8b6bd9", "#7f7f7f"];
/// The JSON has them all.
const MOST_ROWS: usize = 5000;

/// A name, and the figure at each size.
type Curve<'a> = (String, BTreeMap<usize, &'a Figure>);

impl Report {
    /// As a page with heat maps and size curves.
    pub fn to_html(&self) -> String {
        let command = self.command.join(" ");
        let mut page = format!("<h1>Bandwidth</h1>\n<p><code>{}</code></p>\n", escape(&command));
        for (rank, machine) in self.machines.iter().enumerate() {
            let names: BTreeSet<_> =
                machine.gpus.iter().map(|gpu| format!(" {}", gpu.name)).collect();
            let (nodes, gpus, nics) = (machine.nodes.len(), machine.gpus.len(), machine.nics.len());
            let text = format!(
                "Rank {rank}, {}: {nodes} NUMA node(s), {nics} NIC(s), {gpus} GPU(s){}",
                machine.host,
                String::from_iter(names)
            );
            page += &format!("<p>{}</p>\n", escape(&text));
        }
        page.extend(
            self.error
                .iter()
                .map(|error| format!("<p class=\"error\">The run failed: {}</p>\n", escape(error))),
        );
        page.extend(
            self.warnings.iter().map(|warning| format!("<p>Warning: {}</p>\n", escape(warning))),
        );
        let grids = if self.grids.is_empty() { &self.best_by_route() } else { &self.grids };
        page.extend(grids.iter().map(heat_map));
        page.extend(self.curves().chunks(COLOURS.len()).map(chart));
        page += &self.listing();
        let variables =
            self.variables.iter().map(|(name, value)| escape(&format!("{name}={value}")));
        page += &format!(
            "<details><summary>Variables</summary><p>{}</p></details>\n",
            variables.collect::<Vec<_>>().join("<br>")
        );
        let title = &format!("Bandwidth: {command}");
        Page { title, style: include_str!("page.css"), body: &page, script: None }.to_html()
    }

    /// For each kind of executor, the best rate between each source and destination at their largest size.
    fn best_by_route(&self) -> Vec<Grid> {
        let mut kinds = BTreeMap::<char, BTreeMap<[&String; 2], (usize, f64)>>::new();
        for figure in self.tests.iter().flat_map(|test| &test.transfers) {
            let letter =
                figure.executor.chars().find(|it| it.is_alphabetic() && *it != 'R').unwrap_or('?');
            let best = kinds
                .entry(letter)
                .or_default()
                .entry([&figure.sources, &figure.destinations])
                .or_default();
            if (figure.bytes, figure.gbps) > *best {
                *best = (figure.bytes, figure.gbps);
            }
        }
        let grid = |(letter, routes): (char, BTreeMap<[&String; 2], (usize, f64)>)| {
            let [sources, destinations] =
                [0, 1].map(|end| routes.keys().map(|route| route[end]).collect::<BTreeSet<_>>());
            let title = format!("Executor {letter}: the best GB/s at the largest size");
            let mut grid =
                Grid::new(title, "SRC\\DST", destinations.iter().map(|name| name.to_string()));
            for source in sources {
                grid.push(
                    source,
                    destinations.iter().map(|&to| routes.get(&[source, to]).map(|best| best.1)),
                );
            }
            grid
        };
        kinds.into_iter().map(grid).collect()
    }

    /// The Transfers that ran at several sizes, in the same company.
    fn curves(&self) -> Vec<Curve<'_>> {
        let mut curves = BTreeMap::<_, Curve>::new();
        for test in &self.tests {
            let company: Vec<_> = test.transfers.iter().map(Figure::route).collect();
            let company = std::rc::Rc::new(company);
            // The count that wins a search changes with the size.
            let is_search = test.line.split(' ').nth(2) == Some("0");
            for (number, figure) in test.transfers.iter().enumerate() {
                let count =
                    if is_search { "best".into() } else { figure.sub_executors.to_string() };
                let others = if company.len() > 1 {
                    format!(" (#{number} of {})", company.len())
                } else {
                    String::new()
                };
                let name = format!("{} ×{count}{others}", company[number]);
                let curve = curves
                    .entry((company.clone(), name.clone(), &test.kernel))
                    .or_insert((name, BTreeMap::new()));
                curve.1.insert(figure.bytes, figure);
            }
        }
        curves.into_values().filter(|(_, points)| points.len() > 1).collect()
    }

    fn listing(&self) -> String {
        let titles =
            ["Test", "Transfer", "Sub-executors", "Size", "GB/s", "ms", "Share of the rated speed"];
        let figures = (1..)
            .zip(&self.tests)
            .flat_map(|(number, test)| test.transfers.iter().map(move |it| (number, it)));
        let row = |(number, figure): (usize, &Figure)| {
            let by = figure.transport.as_ref().map_or(String::new(), |name| format!(" by {name}"));
            let share = figure
                .rating
                .as_ref()
                .map_or(String::new(), |it| format!("{:.1}% of {}", 100.0 * it.share, it.link));
            let (rate, time) =
                (format!("{:.2}", figure.gbps), format!("{:.4}", figure.milliseconds));
            let cells = [
                number.to_string(),
                figure.route() + &by,
                figure.sub_executors.to_string(),
                size(figure.bytes),
                rate,
                time,
                share,
            ];
            format!("<tr>{}</tr>\n", wrap("td", &cells))
        };
        let count = figures.clone().count();
        let title = if count > MOST_ROWS {
            format!("The first {MOST_ROWS} of {count} Transfers")
        } else {
            "Transfers".into()
        };
        let rows: String = figures.take(MOST_ROWS).map(row).collect();
        format!(
            "<h2>{title}</h2>\n<div class=\"scroll\"><table class=\"list\"><tr>{}</tr>\n{rows}</table></div>\n",
            wrap("th", &titles)
        )
    }
}

/// The scale is logarithmic, since a GPU's own memory is tens of times as fast as its links.
fn heat_map(grid: &Grid) -> String {
    let levels = || {
        grid.cells.iter().flatten().flatten().filter(|&&value| value > 0.0).map(|value| value.ln())
    };
    let high = levels().fold(f64::MIN, f64::max);
    // Figures that hardly differ should not look far apart.
    let low = levels().fold(high - 2_f64.ln(), f64::min);
    let cell = |cell: &Option<f64>| match cell {
        None => "<td>–</td>".into(),
        Some(value) => {
            let lightness = 94.0 - 62.0 * ((value.ln() - low) / (high - low)).clamp(0.0, 1.0);
            let ink = if lightness < 52.0 { "#fff" } else { "#111" };
            format!(
                "<td style=\"background:hsl(208 75% {lightness:.0}%);color:{ink}\">{value:.2}</td>"
            )
        }
    };
    let rows = grid.rows.iter().zip(&grid.cells);
    let rows: String = rows
        .map(|(label, cells)| {
            format!(
                "<tr>{}{}</tr>\n",
                wrap("th", &[label]),
                String::from_iter(cells.iter().map(cell))
            )
        })
        .collect();
    let (title, corner, columns) =
        (escape(&grid.title), wrap("th", &[&grid.corner]), wrap("th", &grid.columns));
    format!(
        "<h2>{title}</h2>\n<div class=\"scroll\"><table class=\"heat\"><tr>{corner}{columns}</tr>\n{rows}</table></div>\n"
    )
}

/// Both axes are logarithmic.
fn chart(curves: &[Curve]) -> String {
    const LEFT: f64 = 56.0;
    const RIGHT: f64 = 930.0;
    const TOP: f64 = 12.0;
    const BOTTOM: f64 = 330.0;
    let figures = || curves.iter().flat_map(|(_, points)| points.values());
    let bounds = |level: fn(&Figure) -> f64| {
        let low = figures().map(|it| level(it)).fold(f64::MAX, f64::min).floor();
        [low, figures().map(|it| level(it)).fold(low + 1.0, f64::max).ceil()]
    };
    let ([first, last], [low, high]) =
        (bounds(|it| (it.bytes as f64).log2()), bounds(|it| it.gbps.log10()));
    let x = |bytes: usize| LEFT + (RIGHT - LEFT) * ((bytes as f64).log2() - first) / (last - first);
    let y = |rate: f64| BOTTOM - (BOTTOM - TOP) * (rate.log10() - low) / (high - low);
    let mut drawing = String::new();
    for power in (first as u32..=last as u32).step_by(((last - first) / 12.0).ceil() as usize) {
        let (at, label) = (x(1 << power), size(1 << power));
        drawing += &format!(
            "<line x1=\"{at:.1}\" x2=\"{at:.1}\" y1=\"{TOP}\" y2=\"{BOTTOM}\"/><text x=\"{at:.1}\" y=\"350\" text-anchor=\"middle\">{label}</text>"
        );
    }
    let ticks = (low as i32..=high as i32).flat_map(|power| {
        [1.0, 2.0, 5.0].map(|digit| (digit * 10_f64.powi(power), (-power).max(0) as usize))
    });
    for (rate, decimals) in ticks.filter(|tick| y(tick.0) > TOP - 1.0) {
        let at = y(rate);
        drawing += &format!(
            "<line x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{at:.1}\" y2=\"{at:.1}\"/><text x=\"48\" y=\"{at:.1}\" dy=\"4\" text-anchor=\"end\">{rate:.decimals$}</text>"
        );
    }
    let mut legend = String::new();
    for ((name, points), colour) in curves.iter().zip(COLOURS) {
        let name = escape(name);
        let path: String =
            points.values().map(|it| format!("{:.1},{:.1} ", x(it.bytes), y(it.gbps))).collect();
        drawing += &format!(
            "\n<polyline points=\"{path}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>"
        );
        drawing.extend(points.values().map(|it| {
            let (across, up, hint) = (x(it.bytes), y(it.gbps), format!("{name}, {}: {:.2} GB/s", size(it.bytes), it.gbps));
            format!("<circle cx=\"{across:.1}\" cy=\"{up:.1}\" r=\"3.5\" fill=\"{colour}\"><title>{hint}</title></circle>")
        }));
        legend += &format!("<span><b style=\"color:{colour}\">●</b> {name}</span>");
    }
    format!(
        "<h2>GB/s by size</h2>\n<svg viewBox=\"0 0 960 360\" role=\"img\" aria-label=\"GB/s by size\">{drawing}</svg>\n<p class=\"legend\">{legend}</p>\n"
    )
}

fn size(bytes: usize) -> String {
    let power = (bytes.trailing_zeros() / 10).min(3);
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power as usize])
}

fn wrap(tag: &str, texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| format!("<{tag}>{}</{tag}>", escape(text.as_ref()))).collect()
}
