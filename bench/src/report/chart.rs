//! The headline rows as a bar chart.

use svg::Document;
use svg::node::element::{Group, Line, Rectangle, Text};

use super::figures::figure;
use super::results::{Comparison, Report};
use crate::metric::Metric;
use crate::rows::Rank;

const WIDTH: f64 = 880.0;
const MARGIN: f64 = 12.0;
/// Where the bars begin, and how long they may be.
const LEFT: f64 = 440.0;
const LENGTH: f64 = 360.0;
const TOP: f64 = 60.0;
const LINE: f64 = 40.0;
/// Longer bars are cut, so that one large ratio does not flatten the rest.
const MOST: f64 = 6.0;
const INK: &str = "#1f2328";
const FAINT: &str = "#59636e";

fn position(ratio: f64) -> f64 {
    (LEFT + LENGTH * ratio.min(MOST) / MOST).round()
}

fn text(words: &str, x: f64, y: f64, colour: &str) -> Text {
    Text::new(words).set("x", x).set("y", y).set("fill", colour)
}

fn line(from: (f64, f64), to: (f64, f64), colour: &str) -> Line {
    Line::new()
        .set("x1", from.0)
        .set("y1", from.1)
        .set("x2", to.0)
        .set("y2", to.1)
        .set("stroke", colour)
}

fn bar(comparison: &Comparison, y: f64) -> Group {
    let Comparison { unit, ratio, .. } = comparison;
    let (work, rival) = (comparison.metric.describe().1, comparison.against.title());
    let title = format!("{work}, against {rival}");
    let colour = match comparison.metric {
        Metric::WholePod => "#3fae8c",
        _ => "#8cb4d9",
    };
    let bar = Rectangle::new()
        .set("x", LEFT)
        .set("y", y - 11.0)
        .set("width", position(ratio.value) - LEFT)
        .set("height", 22)
        .set("fill", colour);
    let medians = format!(
        "{}: {} against {} {unit}",
        comparison.setup.title(),
        figure(comparison.ours.p50),
        figure(comparison.theirs.p50),
    );
    let cut = if ratio.value > MOST { "\u{bb} " } else { "" };
    let label = format!("{cut}{:.1}x", ratio.value);
    let (low, high) = (position(ratio.low), position(ratio.high));
    Group::new()
        .add(text(&title, MARGIN, y - 3.0, INK).set("font-size", 15))
        .add(text(&medians, MARGIN, y + 13.0, FAINT))
        .add(bar)
        .add(line((low, y), (high, y), INK))
        .add(
            text(&label, high + 8.0, y + 5.0, INK)
                .set("font-size", 15)
                .set("font-weight", "bold"),
        )
}

pub fn render(report: &Report) -> String {
    let is_headline = |comparison: &&Comparison| comparison.rank == Rank::Headline;
    let rows = Vec::from_iter(report.comparisons.iter().filter(is_headline));
    let bottom = TOP + LINE * rows.len() as f64;
    let facts = |names: &[&str]| {
        let facts = report.machine.iter().filter(|fact| names.contains(&fact.0));
        facts
            .map(|(name, fact)| format!("{name}: {fact}"))
            .collect::<Vec<_>>()
            .join(" \u{b7} ")
    };
    let notes = [
        facts(&["cgroups", "processor"]),
        facts(&["Mokka's spec", "generated spec"]),
    ];
    let key = "Each bar is a ratio of medians, and its line is the 95% interval. \
               cdi-shim runs over runc, unless both are over crun.";
    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, bottom + 66.0))
        .set("font-family", "Helvetica, Arial, sans-serif")
        .set("font-size", 13)
        // Its own background keeps it readable on a dark page.
        .add(
            Rectangle::new()
                .set("width", "100%")
                .set("height", "100%")
                .set("fill", "white"),
        )
        .add(text("How many times better cdi-shim does", MARGIN, 24.0, INK).set("font-size", 18))
        .add(text(key, MARGIN, 44.0, FAINT));
    for ratio in (1..=MOST as u8).map(f64::from) {
        let x = position(ratio);
        chart = chart
            .add(line((x, TOP), (x, bottom), "#d1d9e0"))
            .add(text(&format!("{ratio}x"), x, bottom + 14.0, FAINT).set("text-anchor", "middle"));
    }
    for (index, comparison) in rows.iter().enumerate() {
        chart = chart.add(bar(comparison, TOP + LINE * (index as f64 + 0.5)));
    }
    for (note, y) in notes.iter().zip([38.0, 56.0]) {
        chart = chart.add(text(note, MARGIN, bottom + y, FAINT));
    }
    format!("{chart}\n")
}
