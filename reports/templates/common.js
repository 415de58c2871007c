// The page's scripts are joined into one module, in the order that page.py gives.

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

// The items of page.py's Store.
const store = JSON.parse(await unpack("store"));

function all(root, selector) {
  return [...root.querySelectorAll(selector)];
}

// Strings among the children become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(text, onclick) {
  return element("button", { type: "button", onclick }, text);
}

function download(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copy(text, pressed) {
  const label = (pressed.dataset.label ??= pressed.textContent);
  try {
    await navigator.clipboard.writeText(text);
    pressed.textContent = "Copied";
  } catch {
    // A page that is served without HTTPS has only the older way.
    const field = element("textarea", { value: text });
    pressed.after(field);
    field.select();
    pressed.textContent = document.execCommand("copy") ? "Copied" : "The browser refused";
    field.remove();
    pressed.focus();
  }
  setTimeout(() => (pressed.textContent = label), 2000);
}
