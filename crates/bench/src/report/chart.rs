//! The headline ratios as an SVG: a bar from 1 for each workload, on a log scale.

use std::io::Write;

use anyhow::{Result, ensure};

use super::compare::Headline;

const WIDTH: f64 = 760.0;
const PLOT_LEFT: f64 = 170.0;
const PLOT_RIGHT: f64 = 550.0;
const RATIO_RIGHT: f64 = 612.0;
const PEER_LEFT: f64 = 626.0;
const TOP: f64 = 84.0;
const ROW: f64 = 22.0;

/// The chart paints its own background, because a page's theme need not be the system's.
const STYLE: &str = "\
text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-size:15px;font-weight:600}\
.end{text-anchor:end}.middle{text-anchor:middle}.quiet{fill:#59636e}\
.page{fill:#fff;stroke:#d1d9e0}.grid{stroke:#e4e8ec}.level{stroke:#1f2328}\
.target{stroke:#1f2328;stroke-width:2.5}.met{fill:#54a0f0}.missed{fill:#f08a3c}\
@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.quiet{fill:#9198a1}\
.page{fill:#0d1117;stroke:#3d444d}.grid{stroke:#262c36}.level,.target{stroke:#f0f6fc}\
.met{fill:#2f7bd9}.missed{fill:#d0691c}}";

/// Spans whole powers of two, given as their exponents.
struct Axis {
    least: i32,
    most: i32,
}

impl Axis {
    fn covering(headlines: &[Headline]) -> Self {
        let values = headlines.iter().flat_map(|each| [each.ratio(), each.workload.target]);
        values.map(f64::log2).fold(Self { least: -1, most: 1 }, |axis, exponent| Self {
            least: axis.least.min(exponent.floor() as i32),
            most: axis.most.max(exponent.ceil() as i32),
        })
    }

    fn x(&self, ratio: f64) -> f64 {
        let along = (ratio.log2() - f64::from(self.least)) / f64::from(self.most - self.least);
        PLOT_LEFT + along * (PLOT_RIGHT - PLOT_LEFT)
    }

    /// Always includes 1, and thins out so that labels do not touch.
    fn ticks(&self) -> impl Iterator<Item = f64> {
        let stride = (self.most - self.least) / 10 + 1;
        (self.least..=self.most).filter(move |at| at % stride == 0).map(|at| 2f64.powi(at))
    }
}

pub(super) fn write(out: &mut impl Write, headlines: &[Headline]) -> Result<()> {
    for headline in headlines {
        let (name, ratio) = (headline.workload.name, headline.ratio());
        ensure!(
            ratio.is_finite() && ratio > 0.0,
            "a log scale cannot show {name}'s ratio, {ratio}"
        );
    }
    let axis = Axis::covering(headlines);
    let bottom = TOP + ROW * headlines.len() as f64;
    let height = bottom + 52.0;
    let title = "How many times better coscope is than the best peer";
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<rect class="page" x="0.5" y="0.5" width="{}" height="{}" rx="6"/>"#,
        WIDTH - 1.0,
        height - 1.0,
    )?;
    text(out, "title", 16.0, 24.0, title)?;
    legend(out, 54.0)?;
    for tick in axis.ticks() {
        upright(out, "grid", axis.x(tick), TOP - 4.0, bottom + 4.0)?;
        let label = if tick < 1.0 { format!("1/{}", tick.recip()) } else { tick.to_string() };
        text(out, "middle quiet", axis.x(tick), bottom + 16.0, &label)?;
    }
    let caption = "The best peer's value over coscope's, on a log scale";
    text(out, "middle quiet", PLOT_LEFT.midpoint(PLOT_RIGHT), bottom + 36.0, caption)?;
    for (index, headline) in headlines.iter().enumerate() {
        row(out, &axis, headline, TOP + ROW * (index as f64 + 0.5))?;
    }
    upright(out, "level", axis.x(1.0), TOP - 4.0, bottom + 4.0)?;
    Ok(writeln!(out, "</svg>")?)
}

fn legend(out: &mut impl Write, y: f64) -> Result<()> {
    for (class, x, label) in [("met", 0.0, "Meets its target"), ("missed", 145.0, "Misses it")] {
        bar(out, class, PLOT_LEFT + x, PLOT_LEFT + x + 14.0, y)?;
        text(out, "quiet", PLOT_LEFT + x + 20.0, y, label)?;
    }
    target(out, PLOT_LEFT + 250.0, y)?;
    text(out, "quiet", PLOT_LEFT + 258.0, y, "Target")?;
    text(out, "end quiet", RATIO_RIGHT, TOP - 12.0, "Ratio")?;
    text(out, "quiet", PEER_LEFT, TOP - 12.0, "Best peer")
}

fn row(out: &mut impl Write, axis: &Axis, headline: &Headline, y: f64) -> Result<()> {
    let class = if headline.is_met() { "met" } else { "missed" };
    text(out, "end", PLOT_LEFT - 14.0, y, headline.workload.name)?;
    bar(out, class, axis.x(1.0), axis.x(headline.ratio()), y)?;
    target(out, axis.x(headline.workload.target), y)?;
    // A ratio near 1 has no bar to show its colour.
    bar(out, class, PLOT_RIGHT + 12.0, PLOT_RIGHT + 17.0, y)?;
    text(out, "end", RATIO_RIGHT, y, &format!("{:.2}", headline.ratio()))?;
    text(out, "quiet", PEER_LEFT, y, &headline.best.name)
}

fn bar(out: &mut impl Write, class: &str, from: f64, to: f64, middle: f64) -> Result<()> {
    let (x, y, width) = (from.min(to), middle - 6.0, (to - from).abs());
    Ok(writeln!(
        out,
        r#"<rect class="{class}" x="{x:.1}" y="{y}" width="{width:.1}" height="12"/>"#
    )?)
}

fn target(out: &mut impl Write, x: f64, middle: f64) -> Result<()> {
    upright(out, "target", x, middle - 8.0, middle + 8.0)
}

fn upright(out: &mut impl Write, class: &str, x: f64, top: f64, bottom: f64) -> Result<()> {
    Ok(writeln!(out, r#"<path class="{class}" d="M{x:.1} {top}V{bottom}"/>"#)?)
}

fn text(out: &mut impl Write, class: &str, x: f64, middle: f64, words: &str) -> Result<()> {
    let (y, words) = (middle + 4.5, words.replace('&', "&amp;").replace('<', "&lt;"));
    Ok(writeln!(out, r#"<text class="{class}" x="{x:.1}" y="{y}">{words}</text>"#)?)
}
