//! The roofline, as SVG with logarithmic axes.

use std::fmt::{self, Formatter};

use super::Text;
use crate::profile::KernelProfile;
use crate::profile::data::Roofline;
use crate::profile::words::{self, metric};

/// The edges of the plot, within a picture of 480 by 250.
const LEFT: f64 = 78.0;
const RIGHT: f64 = 458.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 214.0;

pub fn draw(f: &mut Formatter<'_>, kernel: &KernelProfile, roofline: &Roofline) -> fmt::Result {
    let Roofline { flops, bytes, peak_flops, peak_bytes, unit } = *roofline;
    // All positions are powers of ten. A kernel with no arithmetic sits at the left edge.
    let (peak, slope) = (peak_flops.log10().clamp(9.0, 18.0), peak_bytes.log10().clamp(9.0, 15.0));
    let (ridge, intensity) = (peak - slope, (flops / bytes.max(1.0)).max(0.01).log10().min(6.0));
    let roof = peak.min(intensity + slope);
    let reached =
        kernel.time.map(|time| (10f64.powf(intensity) * bytes.max(1.0) / time.as_secs_f64()).log10().clamp(6.0, 19.0));
    let (left, right) = (intensity.min(ridge - 1.5).floor(), intensity.max(ridge + 1.0).ceil());
    let (bottom, top) = (reached.unwrap_or(roof).min(left + slope).floor(), reached.unwrap_or(peak).max(peak) + 0.4);
    let x = |power: f64| LEFT + (RIGHT - LEFT) * (power - left) / (right - left);
    let y = |power: f64| BOTTOM - (BOTTOM - TOP) * (power - bottom) / (top - bottom);

    f.write_str(r#"<svg class="roofline" viewBox="0 0 480 250" role="img" aria-label="The roofline">"#)?;
    for power in left as i32..=right as i32 {
        let (at, label) = (x(power.into()), 10f64.powi(power));
        write!(
            f,
            r#"<path class="grid" d="M{at:.1} {TOP}V{BOTTOM}"/><text class="x" x="{at:.1}" y="228">{label}</text>"#
        )?;
    }
    for power in bottom as i32..=top as i32 {
        let (at, label) = (y(power.into()), metric(10f64.powi(power), "FLOP/s"));
        write!(
            f,
            r#"<path class="grid" d="M{LEFT} {at:.1}H{RIGHT}"/><text class="y" x="72" y="{at:.1}">{label}</text>"#
        )?;
    }
    let outline = format!("M{LEFT} {:.1}L{:.1} {:.1}H{RIGHT}", y(left + slope), x(ridge), y(peak));
    write!(f, r#"<path class="under" d="{outline}V{BOTTOM}H{LEFT}Z"/><path class="roof" d="{outline}"/>"#)?;
    write!(
        f,
        r#"<text class="y" x="{RIGHT}" y="{:.1}">{}, {}</text>"#,
        y(peak) - 10.0,
        unit.name(),
        metric(peak_flops, "FLOP/s")
    )?;
    let (middle, angle) = ((left + ridge) / 2.0, (y(1.0) - y(0.0)).atan2(x(1.0) - x(0.0)).to_degrees());
    let turn = format!("translate({:.1} {:.1}) rotate({angle:.1})", x(middle), y(middle + slope));
    write!(f, r#"<text class="x" y="-7" transform="{turn}">memory, {}</text>"#, metric(peak_bytes, "B/s"))?;
    write!(f, r#"<text class="x" x="{}" y="245">FLOP a byte</text>"#, (LEFT + RIGHT) / 2.0)?;
    let (at, class) = (x(intensity), if reached.is_some() { "reached" } else { "possible" });
    write!(f, r#"<path class="plumb" d="M{at:.1} {:.1}V{BOTTOM}"/>"#, y(roof))?;
    write!(f, r#"<circle class="{class}" cx="{at:.1}" cy="{:.1}" r="5"/></svg>"#, y(reached.unwrap_or(roof)))?;
    write!(f, r#"<p class="caption">{}.</p>"#, Text(words::roofline(kernel, roofline)))
}
