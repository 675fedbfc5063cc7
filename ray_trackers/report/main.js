// Brings the page to life. A page that is kept up to date does so again after each change.
"use strict";

function showReport(keptView) {
  if (!document.getElementById("board")) return null;
  const board = makeBoard(keptView);
  if (window.Plotly) {
    plotting.clear();
    const scales = makeScales(board);
    const marks = makeMarks(board, scales);
    addCharts(board, scales, marks);
    addParallel(board, scales, marks);
    addHistory(board, marks);
  }
  return board;
}

let board = showReport();
