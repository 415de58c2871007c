// Bringing the markup to life, and what belongs to the page as a whole.

function setUp(root) {
  for (const image of all(root, "[data-picture]")) image.src = store[image.dataset.picture];
  all(root, "[data-table]").forEach(setUpTable);
  all(root, "[data-chart]").forEach(setUpChart);
  all(root, ".gallery").forEach(setUpGallery);
  all(root, "[data-pairs]").forEach(setUpPairs);
  all(root, ".switch > label select").forEach(setUpSwitch);
  for (const list of all(root, ".examples")) {
    list.after(element("div", { className: "controls" }, ...setUpList(list, list, "figcaption")));
  }
  drawWaiting();
}

function setUpSwitch(picker) {
  const panel = picker.closest(".switch").querySelector(".panel");
  picker.addEventListener("change", () => {
    for (const chart of all(panel, "[data-chart]").map((figure) => chartOf.get(figure))) {
      chart.view?.finalize();
      sizes.unobserve(chart.canvas);
      waiting.delete(chart);
    }
    panel.innerHTML = store[picker.value]; // made by the same templates as the page, so users' text is escaped
    setUp(panel);
  });
}

function setUpSearch(field) {
  field.addEventListener("input", () => {
    for (const list of all(field.closest(".close-ups"), "[data-first]")) listUpdates.get(list)?.();
  });
}

function setUpGoTo(picker) {
  const here = `#${picker.closest("section").id}`;
  const links = all(document, "#comparisons a");
  const options = links.map((link) => new Option(link.textContent, link.hash));
  picker.replaceChildren(new Option("Overview", "#overview"), ...options);
  picker.value = here;
  picker.addEventListener("change", () => {
    const target = document.querySelector(picker.value);
    picker.value = here;
    (target.querySelector(".go-to") ?? links[0]).focus({ preventScroll: true });
    target.scrollIntoView();
  });
}

function setUpTheme(toggle) {
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const label = () => (toggle.textContent = isDark ? "Light theme" : "Dark theme");
  toggle.addEventListener("click", () => {
    isDark = !isDark;
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    label();
  });
  label();
}

// Paper has no way to unfold anything.
function setUpPrinting() {
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = all(document, "details.commands:not([open]), details.failure:not([open])");
    folded.push(...all(document, ".legend details:not([open]):has(:checked)"));
    for (const details of folded) details.open = true;
  });
  addEventListener("afterprint", () => {
    for (const details of folded) details.open = false;
  });
}

setUp(document);
all(document, ".close-ups input[type=search]").forEach(setUpSearch);
all(document, ".go-to").forEach(setUpGoTo);
setUpTheme(document.getElementById("theme"));
setUpPrinting();
for (const pressed of all(document, ".copy")) {
  pressed.addEventListener("click", () => copy(pressed.previousElementSibling.textContent, pressed));
}
document.body.classList.add("ready");
