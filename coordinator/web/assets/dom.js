// Pages describe what they show, and `patch` changes only what differs, so that focus, selection
// and scrolling survive a refresh. A string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "path", "line"]);

// `tag` may carry classes: "td.number". A child is a description, text, an element that looks
// after itself, a list of those, or nothing.
export function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const { key, ...rest } = props ?? {};
  if (classes.length) rest.class = [...classes, rest.class || ""].join(" ").trim();
  return { name, key, props: rest, children };
}

function setProp(element, name, value) {
  if (name.startsWith("on")) element[name] = value ?? null;
  else if (name === "value" || name === "checked") element[name] = value ?? "";
  // The content security policy forbids the attribute, but not this.
  else if (name === "style") Object.assign(element.style, value);
  else if (value === undefined || value === null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

function update(element, child) {
  patch(element, child.children);
  const old = element.props ?? {};
  for (const name in { ...old, ...child.props }) {
    if (old[name] !== child.props[name]) setProp(element, name, child.props[name]);
  }
  element.props = child.props;
}

function build(child, existing) {
  if (typeof child !== "object") {
    const node = existing ?? document.createTextNode("");
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  const element =
    existing ??
    (SVG_TAGS.has(child.name)
      ? document.createElementNS("http://www.w3.org/2000/svg", child.name)
      : document.createElement(child.name));
  update(element, child);
  return element;
}

export function patch(parent, children) {
  const known = new Map([...parent.childNodes].map((node) => [node.identity, node]));
  const wanted = [];
  const visit = (child, path) => {
    if (Array.isArray(child)) return child.forEach((inner, i) => visit(inner, `${path}.${i}`));
    if (child === null || child === undefined || child === false || child === "") return;
    if (child instanceof Node) return wanted.push(child);
    const identity = `${child.name}:${child.key === undefined ? path : `=${child.key}`}`;
    wanted.push(Object.assign(build(child, known.get(identity)), { identity }));
    known.delete(identity);
  };
  visit(children, "");
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

export function create(description) {
  return build(description);
}
