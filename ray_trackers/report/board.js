// The leaderboard: sorting, the filters, and the trial that is chosen. The charts follow it.
"use strict";

// `kept` is the `view()` of the board that this one replaces, on a page that is kept up to date.
function makeBoard(kept) {
  const data = JSON.parse(document.getElementById("data").textContent);
  const { trials } = data;
  const body = document.querySelector("#board tbody");
  const headings = [...document.querySelectorAll("#board th")];
  const filter = document.getElementById("filter");
  const box = body.closest(".table");
  // What the reader has set. A range has a label, and tells which values of its key it `keeps`.
  const view = kept ?? { statuses: new Set(), ranges: new Map(), onlyNaN: false, sort: ["#", 1], picked: null };
  const { statuses, ranges } = view;
  // `chosen` is null while no trial is shown.
  const state = { data, shown: trials, chosen: null, onChange() {} };

  // The filter knows a column by its heading, and a config key also by its full name.
  const VALUE_COLUMN = 2;
  const columns = [...headings.map((heading, column) => [heading.textContent, column]), ["value", VALUE_COLUMN]];
  const columnNames = headings.map((heading) => heading.textContent);
  data.headings.forEach((label, number) => {
    const column = headings.length - data.headings.length + number;
    headings[column].title = headings[column].textContent;
    headings[column].textContent = label;
    columns.push([label, column]);
  });

  function element(tag, text, children = []) {
    const made = document.createElement(tag);
    made.append(text, ...children);
    return made;
  }

  const shownRows = () => [...body.rows].filter((row) => !row.hidden);

  function valueOf(trial, key) {
    const column = data.parameters.findIndex((parameter) => parameter.key === key);
    return column < 0 ? trial.value : trial.levels[column];
  }

  function showFilters() {
    const chips = [...ranges].map(([key, range]) => {
      const chip = element("button", `${range.label} ✕`);
      chip.setAttribute("aria-pressed", "true");
      chip.onclick = () => state.restrict(key);
      return chip;
    });
    document.getElementById("ranges").replaceChildren(...chips);
    for (const button of document.querySelectorAll("#controls [data-status]")) {
      button.setAttribute("aria-pressed", statuses.has(button.dataset.status));
    }
    document.getElementById("nan")?.setAttribute("aria-pressed", view.onlyNaN);
  }

  function applyFilters() {
    showFilters();
    const { tests, problems } = filtering.parse(filter.value, trials, columns);
    filter.setAttribute("aria-invalid", problems.length > 0);
    document.getElementById("problem").textContent = problems.length ? `Not applied: ${problems.join("; ")}.` : "";
    for (const [key, range] of ranges) tests.push((trial) => range.keeps(valueOf(trial, key)));
    if (statuses.size) tests.push((trial) => statuses.has(trial.status));
    if (view.onlyNaN) tests.push((trial) => trial.endedInNaN);
    for (const trial of trials) trial.row.hidden = !tests.every((test) => test(trial));
    state.shown = trials.filter((trial) => !trial.row.hidden);
    const [shown, all] = [state.shown, trials].map(({ length }) => length.toLocaleString("en"));
    document.getElementById("count").textContent = `${shown} of ${all} shown`;
    if (state.shown.includes(state.chosen)) state.onChange();
    else select(state.shown[0] ?? null);
  }

  function clearFilters() {
    filter.value = "";
    statuses.clear();
    ranges.clear();
    view.onlyNaN = false;
    applyFilters();
  }

  function sortBy(column) {
    view.sort = [columnNames[column], headings[column].ariaSort === "ascending" ? -1 : 1];
    sort();
    box.scrollTop = 0;
  }

  function sort() {
    const [column, sign] = [Math.max(columnNames.indexOf(view.sort[0]), 0), view.sort[1]];
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const { compare } = new Intl.Collator("en", { numeric: true });
    // Numbers, then text, then what is missing, whichever way it is sorted.
    const kind = (value) => (value === null ? 2 : typeof value === "number" ? 0 : 1);
    const ordered = [...trials].sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) =>
      kind(a) - kind(b) || sign * (kind(a) ? compare(a, b) : a - b));
    if (ordered.some((trial, place) => trial.row !== body.rows[place])) body.append(...ordered.map((trial) => trial.row));
  }

  function describe(trial) {
    const list = (pairs) =>
      element("dl", "", pairs.flatMap(([key, value]) => [element("dt", key), element("dd", value)]));
    const parts = Object.entries({ ...trial.details, "Same in all trials": data.constants })
      .filter(([, pairs]) => pairs.length)
      .flatMap(([title, pairs]) => [element("h3", title), list(pairs)]);
    if (trial.traceback) parts.push(element("h3", "Traceback"), element("pre", trial.traceback));
    return [element("strong", trial.name), ...parts];
  }

  function highlight(row) {
    row.setAttribute("aria-selected", "true");
    row.tabIndex = 0;
    // Not `scrollIntoView`, which would move the page too.
    const top = row.offsetTop - headings[0].offsetHeight;
    const bottom = row.offsetTop + row.offsetHeight - box.clientHeight;
    box.scrollTop = Math.min(top, Math.max(bottom, box.scrollTop));
  }

  function select(trial) {
    state.chosen?.row.removeAttribute("aria-selected");
    state.chosen?.row.removeAttribute("tabindex");
    state.chosen = trial;
    document.getElementById("trial").replaceChildren(...(trial ? describe(trial) : ["No trial matches the filters."]));
    if (trial) highlight(trial.row);
    state.onChange();
  }

  state.choose = (trial) => {
    if (trial.row.hidden) clearFilters();
    view.picked = trial.name;
    select(trial);
  };

  // Keep the trials whose value of `key` it `keeps`, or with none given, stop filtering by `key`.
  state.restrict = (key, label, keeps) => {
    if (keeps) ranges.set(key, { label, keeps });
    else ranges.delete(key);
    applyFilters();
  };

  // It differs whenever the reader's filters do.
  state.filters = () => JSON.stringify([filter.value, [...statuses], [...ranges], view.onlyNaN]);

  state.view = () => ({
    ...view,
    scrolled: [box, document.getElementById("trial")].map((each) => [each, each.scrollLeft, each.scrollTop]),
    hadFocus: body.contains(document.activeElement),
  });

  // A filter that is on keeps its button, also once no trial is left for it.
  function addButton(text) {
    const button = element("button", `${text} 0`);
    document.getElementById("ranges").before(button);
    return button;
  }

  for (const status of statuses) {
    if (!trials.some((trial) => trial.status === status)) addButton(status).dataset.status = status;
  }
  if (view.onlyNaN && !document.getElementById("nan")) addButton("ended in NaN").id = "nan";
  for (const key of ranges.keys()) {
    if (key !== data.metric && !data.parameters.some((parameter) => parameter.key === key)) ranges.delete(key);
  }
  [...body.rows].forEach((row, index) => {
    const trial = Object.assign(trials[index], { row, index });
    const texts = [...row.cells].map((cell) => cell.textContent);
    const numbers = [...row.cells].map((cell) => cell.dataset.number);
    trial.cells = texts.map((text, column) => (numbers[column] ? Number(numbers[column]) : text || null));
    trial.words = [...texts, trial.error ?? ""].join("\n").toLowerCase();
    row.classList.toggle("best", trial.rank === 1);
    row.onclick = () => state.choose(trial);
  });
  body.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const rows = shownRows();
    const next = step && rows[rows.indexOf(state.chosen.row) + step];
    if (!next) return;
    event.preventDefault();
    next.click();
    next.focus({ preventScroll: true });
  };
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    heading.onclick = () => sortBy(column);
    heading.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      sortBy(column);
    };
  });
  for (const button of document.querySelectorAll("#controls [data-status]")) {
    button.onclick = () => {
      const { status } = button.dataset;
      if (!statuses.delete(status)) statuses.add(status);
      applyFilters();
    };
  }
  for (const button of document.querySelectorAll("#nan")) {
    button.onclick = () => {
      view.onlyNaN = !view.onlyNaN;
      applyFilters();
    };
  }
  for (const button of document.querySelectorAll("[data-trial]")) {
    button.onclick = () => {
      const trial = trials.find(({ name }) => name === button.textContent);
      state.choose(trial);
      scrollTo(0, 0);
      trial.row.focus({ preventScroll: true });
    };
  }
  filter.oninput = applyFilters;
  // After Back or a reload, the browser fills in the controls again and sends no event for it.
  window.onpageshow = () => setTimeout(applyFilters);
  sort();
  applyFilters();
  const picked = state.shown.find((trial) => trial.name === view.picked);
  if (picked) select(picked);
  for (const [each, left, top] of view.scrolled ?? []) each.scrollTo(left, top);
  if (view.hadFocus) state.chosen?.row.focus({ preventScroll: true });
  return state;
}
