//! The ratios as a bar chart.

use svg::Document;
use svg::node::element::{Group, Line, Rectangle, Text};

use super::{Comparison, Report, Verdict};

const WIDTH: f64 = 920.0;
/// Where the bars begin, and how long they may be.
const LEFT: f64 = 480.0;
const LENGTH: f64 = 370.0;
const TOP: f64 = 64.0;
const LINE: f64 = 24.0;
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
    let Comparison { work, ratio, .. } = comparison;
    let colour = match comparison.verdict {
        Some(Verdict::Short) => "#e69f00",
        Some(Verdict::Reached | Verdict::Goal) => "#3fae8c",
        None => "#8cb4d9",
    };
    let bar = Rectangle::new()
        .set("x", LEFT)
        .set("y", y - 8.0)
        .set("height", 16)
        .set("fill", colour);
    let cut = if ratio.value > MOST { "\u{bb} " } else { "" };
    let mut group = Group::new()
        .add(text(work, 12.0, y + 4.0, INK))
        .add(text(comparison.against.title(), LEFT - 8.0, y + 4.0, FAINT).set("text-anchor", "end"))
        .add(bar.set("width", position(ratio.value) - LEFT))
        .add(line(
            (position(ratio.low), y),
            (position(ratio.high), y),
            INK,
        ))
        .add(
            text(
                &format!("{cut}{:.1}x", ratio.value),
                WIDTH - 12.0,
                y + 4.0,
                INK,
            )
            .set("text-anchor", "end"),
        );
    let marks = comparison
        .target
        .iter()
        .flat_map(|target| [(target.must_reach, "none"), (target.goal, "2")]);
    for (mark, dashes) in marks.filter(|mark| mark.0 <= MOST) {
        let x = position(mark);
        group = group.add(line((x, y - 10.0), (x, y + 10.0), INK).set("stroke-dasharray", dashes));
    }
    group
}

pub fn render(report: &Report) -> String {
    let bottom = TOP + LINE * report.comparisons.len() as f64;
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
    let key = "Ratio of medians, with its 95% interval. Solid mark: must reach. Dashed: goal. Orange: short. Blue: no target.";
    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, bottom + 64.0))
        .set("font-family", "Helvetica, Arial, sans-serif")
        .set("font-size", 13)
        // Its own background keeps it readable on a dark page.
        .add(
            Rectangle::new()
                .set("width", "100%")
                .set("height", "100%")
                .set("fill", "white"),
        )
        .add(text("How many times better cdi-shim does", 12.0, 24.0, INK).set("font-size", 17))
        .add(text(key, 12.0, 44.0, FAINT));
    for ratio in (1..=MOST as u8).map(f64::from) {
        let x = position(ratio);
        chart = chart
            .add(line((x, TOP - 4.0), (x, bottom), "#d1d9e0"))
            .add(text(&format!("{ratio}x"), x, bottom + 14.0, FAINT).set("text-anchor", "middle"));
    }
    for (index, comparison) in report.comparisons.iter().enumerate() {
        chart = chart.add(bar(comparison, TOP + LINE * (index as f64 + 0.5)));
    }
    for (note, y) in notes.iter().zip([36.0, 54.0]) {
        chart = chart.add(text(note, 12.0, bottom + y, FAINT));
    }
    format!("{chart}\n")
}
