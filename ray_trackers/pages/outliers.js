// Finds values so far from the rest that an axis which held them would flatten all others.
"use strict";

const outliers = (() => {
  // In multiples of the span of the usual values: how far out one must be for the axis to be
  // cut, and where it is then cut.
  const LINEAR = { far: 20, cut: 3, least: 0 };
  const LOG = { far: 2, cut: 1, least: 3 };

  // Return the limit above which `values` are outliers, or Infinity. `floor` is where the axis
  // starts, if not at the lowest of them. On a log axis, all are logarithms.
  function limit(values, isLog, floor) {
    const sorted = [...new Set(values)].sort((a, b) => a - b);
    const usual = sorted[Math.floor(0.75 * (sorted.length - 1))];
    const span = usual - (floor ?? sorted[0]);
    const { far, cut, least } = isLog ? LOG : LINEAR;
    const isFar = span > 0 && sorted.at(-1) - usual > Math.max(far * span, least);
    return isFar ? usual + cut * span : Infinity;
  }

  // Return what to add to a Plotly layout so that curves which run away leave the chart.
  // `sign` is 1 to cut them at the top, and -1 at the bottom. Those in `needed` stay in view.
  function clip(curves, needed, sign, isLog) {
    const to = isLog ? Math.log10 : Number;
    const heights = (curve) =>
      curve.filter((value) => value !== null).map((value) => sign * to(value)).filter(Number.isFinite);
    const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
    const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
    const drawn = curves.map(heights).filter((curve) => curve.length);
    const low = least(drawn.map(least));
    const cut = limit(drawn.map(most), isLog, low);
    const isLost = (curve) => curve.length && least(curve) > cut;
    if (cut === Infinity || needed.map(heights).some(isLost)) return {};
    const high = most(drawn.flat().filter((height) => height <= cut));
    const margin = 0.06 * (high - low);
    const range = [low - margin, high + margin].map((height) => sign * height).sort((a, b) => a - b);
    const count = drawn.filter((curve) => most(curve) > cut).length;
    const text = `${count} off the scale: double-click for all`;
    const place = { xref: "paper", yref: "paper", x: 1, y: sign > 0 ? 1 : 0 };
    return { range, annotations: [{ ...place, text, showarrow: false, bgcolor: plotting.colour("card") }] };
  }

  return { clip, limit };
})();
