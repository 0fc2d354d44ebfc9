// The colour scale, and numbers as the page shows them.

// Viridis: even in lightness, and readable with any colour blindness.
const STOPS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const SHADES = 48;

export const GRADIENT = `linear-gradient(to right, ${STOPS.map((rgb) => `rgb(${rgb})`)})`;

export function number(value) {
  const whole = Math.abs(value) >= 100;
  return String(whole ? Math.round(value) : Number(value.toPrecision(3)));
}

export function unit(text) {
  return text === "1" ? "" : text.replace(/m2\b/, "m²").replace(/m3\b/, "m³");
}

// Round ends around the middle 98%, so that one wild plot does not wash out the rest.
export function scaleFor(values) {
  if (!values.length) return null;
  const sorted = Float64Array.from(values).sort();
  const [least, most] = [sorted[0], sorted[sorted.length - 1]];
  const spare = Math.floor(sorted.length / 100);
  const [from, to] = [sorted[spare], sorted[sorted.length - 1 - spare]];
  const rough = (to - from || Math.abs(to) || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const low = Math.floor(from / step) * step;
  const steps = Math.max(Math.ceil((to - low) / step), 1);
  const high = low + steps * step;
  const ticks = Array.from({ length: steps + 1 }, (_, n) => `${+(low + n * step).toPrecision(10)}`);
  if (least < low) ticks[0] = `≤${ticks[0]}`;
  if (most > high) ticks[steps] = `≥${ticks[steps]}`;
  const shades = Array.from({ length: SHADES + 1 }, (_, n) => shade(n / SHADES));
  const share = (value) => Math.min(Math.max((value - low) / (high - low), 0), 1);
  return { ticks, colour: (value) => shades[Math.round(share(value) * SHADES)] };
}

function shade(share) {
  const at = share * (STOPS.length - 1);
  const n = Math.min(Math.floor(at), STOPS.length - 2);
  return `rgb(${STOPS[n].map((x, c) => Math.round(x + (STOPS[n + 1][c] - x) * (at - n)))})`;
}
