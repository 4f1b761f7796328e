// The run's data, and what the other scripts share.

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent), images = byId("images").textContent.split(",");
const fates = Object.fromEntries(data.funnel.map(step => [step.code, step]));
const PATCHES = data.grid.rows * data.grid.columns;

// Strings become text nodes and never markup, as names and reasoning come from users and models.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function inColourOf(pair, target) {
  target.style.setProperty("--fate", fates[pair.code].colour);
  return target;
}

const imageOf = (pair, side) => "data:image/jpeg;base64," + images[pair.images[side]];
const shortName = (pair, side) => pair.names[side].split("/").slice(-2).join("/");
const endsOf = pair => `${shortName(pair, 0)} → ${shortName(pair, 1)}`;
const matchedOf = pair => pair.evidence?.matched ?? 0;

function percent(share) {
  if (share > 0.999) return "over 99.9%";
  if (share < 0.001) return "under 0.1%";
  return `${(100 * share).toFixed(share > 0.9 || share < 0.01 ? 1 : 0)}%`;
}
