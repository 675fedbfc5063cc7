// Gives every trial a place from 0 to 1 on the axis of a hyperparameter or of the metric.
// What a number line cannot hold gets a labelled lane at one end: NaN, None, 0 on a log axis,
// and outliers.
"use strict";

function makeScales(board) {
  const { trials, parameters, metric, mode } = board.data;
  const logSwitch = document.getElementById("log");
  const MOST_LEVELS = 8;
  const LANE = 0.13;
  const LEAST_GAP = 0.07; // Between the labels of a grid's values.

  const isNumber = (value) => typeof value === "number";
  const distinct = (values) => [...new Set(values)];

  function rounded(value, digits = 4) {
    const size = Math.abs(value);
    if (size && (size < 1e-3 || size >= 1e6)) return Number(value.toPrecision(digits - 2)).toExponential().replace("+", "");
    return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
  }

  // With as many digits as it takes for them to differ.
  function labelsOf(numbers) {
    for (let digits = 4; ; digits++) {
      const labels = numbers.map((number) => rounded(number, digits));
      if (distinct(labels).length === labels.length || digits > 18) return labels;
    }
  }

  // Round values between `low` and `high`, which on a log axis are logarithms.
  function roundTicks(low, high, isLog) {
    if (isLog && high - low < 0.7) return roundTicks(10 ** low, 10 ** high, false);
    if (isLog && high - low < 2) {
      const ticks = [0, 1, 2].flatMap((more) => [1, 2, 5].map((digit) => digit * 10 ** (Math.floor(low) + more)));
      return ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
    }
    const rough = Math.max((high - low) / 6, isLog ? 1 : 0);
    const power = 10 ** Math.floor(Math.log10(rough));
    const gap = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= rough);
    const first = Math.ceil(low / gap);
    const ticks = Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
    return isLog ? ticks.map((tick) => 10 ** tick) : ticks;
  }

  function ofChoices(choices) {
    const place = (index) => (choices.length > 1 ? index / (choices.length - 1) : 0.5);
    const ticks = choices.map((label, index) => ({ place: place(index), label }));
    const places = new Map(ticks.map((tick) => [tick.label, tick.place]));
    const gap = 1 / Math.max(choices.length - 1, 1);
    return { placeOf: (label) => places.get(label), roomAt: () => gap, ticks, dividers: [], margin: 0.6 * gap };
  }

  // `values` are numbers, and the labels of what is no number. Those labels' lanes come at the
  // high end if `lanesAbove`. With `isGrid`, a few distinct numbers are each labelled.
  function ofNumbers(values, { isLog, isGrid, lanesAbove }) {
    const to = isLog ? Math.log10 : Number;
    const all = distinct(values.filter(isNumber)).sort((a, b) => a - b);
    const placeable = all.filter((number) => Number.isFinite(to(number)));
    const hasLevels = isGrid && all.length <= MOST_LEVELS;
    const top = hasLevels ? Infinity : outliers.limit(placeable.map(to), isLog);
    const rest = placeable.filter((number) => to(number) <= top);
    const bottom = hasLevels ? -Infinity : -outliers.limit(rest.map((number) => -to(number)), isLog);
    const inner = rest.filter((number) => to(number) >= bottom);

    const beyond = (numbers, sign, edge) =>
      numbers.length ? [{ label: (numbers.length > 1 ? sign : "") + rounded(numbers.at(edge)), members: numbers }] : [];
    const named = (labels) => labels.map((label) => ({ label, members: [label] }));
    const labels = distinct(values.filter((value) => !isNumber(value))).sort();
    const only = (wanted) => named(labels.filter((label) => label === wanted));
    const others = named(labels.filter((label) => !label.endsWith("Infinity")));
    const below = [
      ...(lanesAbove ? [] : [...others].reverse()),
      ...only("-Infinity"),
      ...beyond(all.filter((number) => !(number >= inner[0])), "≤ ", -1),
    ];
    const above = [
      ...beyond(all.filter((number) => number > inner.at(-1)), "≥ ", 0),
      ...only("Infinity"),
      ...(lanesAbove ? others : []),
    ];

    const lane = Math.min(LANE, 0.6 / (below.length + above.length));
    const [start, end] = [below.length * lane, 1 - above.length * lane];
    const [low, high] = [inner[0], inner.at(-1)].map(to);
    const between = (share) => start + (end - start) * share;
    let onLine = (number) => between(high > low ? (to(number) - low) / (high - low) : 0.5);
    const isCrowded = inner.some((number, i) => i && onLine(number) - onLine(inner[i - 1]) < LEAST_GAP);
    if (hasLevels && isCrowded) onLine = (number) => between(inner.indexOf(number) / (inner.length - 1));

    const lanes = [
      ...below.map((each, i) => ({ ...each, place: i * lane })),
      ...above.map((each, i) => ({ ...each, place: end + (i + 1) * lane })),
    ];
    const inLanes = new Map(lanes.flatMap(({ members, place }) => members.map((member) => [member, place])));
    const marked = hasLevels || !(high > low) ? inner : roundTicks(low, high, isLog);
    const ticks = labelsOf(marked).map((label, i) => ({ label, place: onLine(marked[i]) }));
    return {
      placeOf: (value) => inLanes.get(value) ?? onLine(value),
      roomAt: (value) => (inLanes.has(value) ? lane : 0),
      ticks: [...ticks, ...lanes],
      dividers: [...(below.length ? [start - lane / 2] : []), ...(above.length ? [end + lane / 2] : [])],
      margin: 0.06,
    };
  }

  // `valueOf` gives a trial's number or label, and `placeOf` where that lies.
  const withValues = (scale, key, label, valueOf) => ({ ...scale, key, label, valueOf });

  const ofParameters = parameters.map(({ key, label, choices, isLog }, column) => {
    const valueOf = (trial) => trial.levels[column];
    const values = trials.map(valueOf);
    const scale = choices ? ofChoices(distinct([...choices, ...values])) : ofNumbers(values, { isLog, isGrid: true });
    return withValues(scale, key, label, valueOf);
  });

  function ofMetric(among) {
    const valueOf = (trial) => trial.value;
    const scale = ofNumbers(among.map(valueOf), { isLog: logSwitch.checked, lanesAbove: mode === "min" });
    return withValues(scale, metric, board.data.metricLabel, valueOf);
  }

  // Plotly's settings for an axis that shows a scale.
  const axis = (scale, title = "") =>
    plotting.axis(title, {
      tickvals: scale.ticks.map((tick) => tick.place),
      ticktext: scale.ticks.map((tick) => plotting.plain(tick.label)),
      ticklabeloverflow: "allow",
      range: [-scale.margin, 1 + scale.margin],
    });

  // The dotted lines that part the lanes from the number line, on the axis "x" or "y".
  function dividers(scale, name) {
    const other = name === "x" ? "y" : "x";
    const across = { [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1 };
    const line = { color: plotting.colour("faint"), width: 1, dash: "dot" };
    return scale.dividers.map((place) => ({ type: "line", line, ...across, [`${name}0`]: place, [`${name}1`]: place }));
  }

  return { axis, dividers, logSwitch, ofMetric, ofParameters, rounded };
}
