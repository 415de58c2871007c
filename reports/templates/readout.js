// Reading a chart's values, with a pointer, a finger or the arrow keys.

const readout = document.getElementById("readout");
const MOST_LINES_READ = 14;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// The marks of the layer that specs.py names `values`, with their places on the screen.
function marksOf(canvas) {
  return all(canvas, ".values_marks > path").map((node) => {
    const box = node.getBoundingClientRect();
    return { node, datum: node.__data__.datum, x: box.left + box.width / 2, y: box.top + box.height / 2 };
  });
}

function nearest(marks, distance) {
  return marks.reduce((best, mark) => (distance(mark) < distance(best) ? mark : best), marks[0]);
}

function setUpReadout(chart) {
  const { canvas } = chart;
  let current = null;

  function read(mark, marks) {
    current?.node.classList.remove("read");
    current = mark;
    chart.highlight(mark?.datum.series ?? "");
    readout.hidden = !mark;
    if (!mark) return;
    mark.node.classList.add("read");
    const together = chart.kind === "heatmap" ? [mark] : marks.filter((other) => other.datum.place === mark.datum.place);
    showReadout(mark, together);
  }

  function readAtPointer(event) {
    const marks = marksOf(canvas).filter((mark) => isInside(mark, canvas));
    read(nearest(marks, (mark) => Math.hypot(mark.x - event.clientX, mark.y - event.clientY)), marks);
  }

  canvas.addEventListener("pointermove", readAtPointer);
  canvas.addEventListener("pointerdown", readAtPointer);
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && read(null));
  canvas.addEventListener("pointercancel", () => read(null));
  canvas.addEventListener("blur", () => read(null));
  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Escape") read(null);
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const marks = marksOf(canvas).filter((mark) => isInside(mark, canvas));
    const from = marks.find((mark) => mark.node === current?.node);
    read(from ? neighbour(from, marks, ...ARROWS[event.key]) : marks[0], marks);
  });
}

// Zooming leaves some marks beyond the chart's edge.
function isInside(mark, canvas) {
  const box = canvas.querySelector(".role-frame > g > .background").getBoundingClientRect();
  return mark.x >= box.left - 2 && mark.x <= box.right + 2 && mark.y >= box.top - 2 && mark.y <= box.bottom + 2;
}

// Left and right follow a line, where there is one. Up and down stay at one place, where it has several values.
function neighbour(from, marks, right, down) {
  const sameLine = (mark) => (mark.datum.series ?? mark.datum.row) === (from.datum.series ?? from.datum.row);
  const samePlace = (mark) => mark.datum.place === from.datum.place;
  const related = marks.filter(right ? sameLine : samePlace);
  const candidates = related.length > 1 ? related : [...marks];
  candidates.sort((first, second) => (right ? first.x - second.x : first.y - second.y));
  return candidates[candidates.indexOf(from) + right + down] ?? from;
}

function showReadout(mark, together) {
  together.sort((first, second) => first.y - second.y);
  const start = Math.max(0, Math.min(together.indexOf(mark) - MOST_LINES_READ / 2, together.length - MOST_LINES_READ));
  const lines = together.slice(start, start + MOST_LINES_READ).map((other) => {
    const line = element("div", { className: other === mark && together.length > 1 ? "current" : "" }, other.datum.text);
    line.style.borderColor = other.node.getAttribute("fill");
    return line;
  });
  readout.replaceChildren(element("b", {}, mark.datum.place), ...lines);
  if (lines.length < together.length) readout.append(`and ${together.length - lines.length} more`);

  const { clientWidth } = document.documentElement;
  const { offsetWidth: width, offsetHeight: height } = readout;
  const fitsRight = mark.x + 16 + width < clientWidth;
  const fitsLeft = mark.x - 16 - width > 0;
  const left = fitsRight ? mark.x + 16 : Math.max(4, mark.x - 16 - width);
  const top = fitsRight || fitsLeft ? mark.y - height / 2 : mark.y + 16;
  readout.style.left = `${scrollX + left}px`;
  readout.style.top = `${scrollY + Math.max(4, Math.min(top, innerHeight - height - 4))}px`;
}
