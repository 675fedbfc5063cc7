// Turns what is typed into the filter into tests of a trial, and says what it did not understand.
"use strict";

const filtering = (() => {
  const COMPARISONS = {
    "<=": (a, b) => a <= b,
    ">=": (a, b) => a >= b,
    "!=": (a, b) => a !== b,
    "<": (a, b) => a < b,
    ">": (a, b) => a > b,
    "=": (a, b) => a === b,
  };
  const squeezed = (text) => text.toLowerCase().replaceAll(" ", "");

  // Return a test, or a sentence if `wanted` cannot be compared with that column.
  function comparison(trials, column, name, sign, wanted) {
    if (!wanted) return () => true; // Still being typed.
    const isEquality = /^!?=/.test(sign);
    const shownAs = (trial) => squeezed(trial.row.cells[column].textContent);
    const hasNumbers = trials.some((trial) => typeof trial.cells[column] === "number");
    if (!hasNumbers && !isEquality) return `${name} holds no numbers, so use = or !=`;
    const isShown = isEquality && trials.some((trial) => shownAs(trial) === wanted);
    if (hasNumbers && Number.isNaN(Number(wanted)) && !isShown) return `“${wanted}” is not a number`;
    return (trial) => {
      const value = trial.cells[column];
      if (typeof value !== "number") return isEquality && COMPARISONS[sign](shownAs(trial), wanted);
      // A value that is typed as it is shown counts as equal, although it is shown rounded.
      return shownAs(trial) === wanted ? /^[<>]?=/.test(sign) : COMPARISONS[sign](value, Number(wanted));
    };
  }

  // A term is a column and a comparison, as in `lr<0.01`, or else text to look for.
  function testFor(term, trials, columns) {
    for (const [label, column] of columns) {
      const name = squeezed(label);
      const sign = Object.keys(COMPARISONS).find((each) => term.startsWith(name + each));
      if (sign) return comparison(trials, column, name, sign, term.slice(name.length + sign.length));
    }
    const isIn = (trial) => trial.words.includes(term);
    const name = term.match(/^(.*?)!?[<>=]/)?.[1];
    if (name === undefined || trials.some(isIn)) return isIn;
    return name ? `no column is named “${name}”` : `“${term}” needs a column before it`;
  }

  // `columns` are pairs of a name and the number of its column.
  function parse(typed, trials, columns) {
    const terms = typed.toLowerCase().replaceAll("==", "=").replace(/\s*([<>!]?=|[<>])\s*/g, "$1").split(/\s+/);
    const outcomes = terms.filter(Boolean).map((term) => testFor(term, trials, columns));
    return {
      tests: outcomes.filter((each) => typeof each === "function"),
      problems: outcomes.filter((each) => typeof each === "string"),
    };
  }

  return { parse };
})();
