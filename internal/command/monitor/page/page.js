// Polls the status and shows it. Whatever comes from there is set as text, never as markup.
'use strict';

const pollMs = 1000, timeoutMs = 5000, samples = 120;
const tones = {copying: 'good', starting: 'warn', retrying: 'warn', failed: 'bad'};
const whole = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const fine = new Intl.NumberFormat('en', {maximumFractionDigits: 1});
const byId = id => document.getElementById(id);

const flows = new Map(); // key -> {row, label, history, status}
const total = [];
let chosen = null, answered = null;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const rateText = rate => (rate < 100 ? fine : whole).format(rate) + '/s';

function ageText(seconds) {
  for (const [unit, size] of [['d', 86400], ['h', 3600], ['min', 60]]) {
    if (seconds >= 2 * size) return `${fine.format(seconds / size)} ${unit}`;
  }
  return `${fine.format(seconds)} s`;
}

// A sample is null for a poll that got no answer.
function record(history, sample) {
  if (history.push(sample) > samples) history.shift();
}

function drawChart(name, history, format) {
  const figure = byId(name), values = history.map(sample => sample?.[name]);
  const peak = Math.max(0, ...values.filter(Number.isFinite)), last = values.at(-1);
  const path = values.map((value, i) => {
    if (value === undefined) return '';
    const point = `${samples - values.length + i},${100 - 100 * value / (peak || 1)}`;
    return values[i - 1] === undefined ? `M${point}h0` : `L${point}`;
  });
  figure.querySelector('path').setAttribute('d', path.join(''));
  setText(figure.querySelector('b'), last === undefined ? 'unknown' : format(last));
  setText(figure.querySelector('.dim'), `peak ${format(peak)}`);
}

function drawCharts() {
  const flow = flows.get(chosen), history = flow?.history ?? total;
  drawChart('rate', history, rateText);
  drawChart('lag', history, lag => `${whole.format(lag)} messages`);
  setText(byId('scope'), `${flow?.label ?? 'All flows on this node'}, over the last two minutes`);
  byId('all').hidden = !flow;
}

function choose(key) {
  chosen = key;
  for (const [other, flow] of flows) flow.row.querySelector('.name').ariaPressed = other === key;
  drawCharts();
}

function addFlow(key, label) {
  const row = byId('row').content.firstElementChild.cloneNode(true);
  row.querySelector('.name').addEventListener('click', () => choose(chosen === key ? null : key));
  flows.set(key, {row, label, history: []});
  return flows.get(key);
}

function drawRow({row, label, status: f}) {
  const texts = {
    name: label,
    ends: `${f.source} → ${f.target}`,
    state: f.unready && f.state === 'copying' ? 'stalled' : f.state,
    leader: f.leader ?? '',
    rate: rateText(f.rate),
    lag: whole.format(f.lag_messages),
    age: f.lag_seconds ? ageText(f.lag_seconds) : '',
    copied: whole.format(f.copied),
    lost: [[f.missed, 'missed'], [f.dead_letters, 'set aside']]
      .filter(([count]) => count).map(([count, what]) => `${whole.format(count)} ${what}`).join(', '),
    unready: f.unready ?? '',
    differences: Object.values(f.differences ?? {}).join('; '),
    error: f.last_error && !f.unready?.includes(f.last_error) ? f.last_error : '',
    when: f.last_error_time ? new Date(f.last_error_time).toLocaleString() : '',
  };
  for (const [name, text] of Object.entries(texts)) setText(row.querySelector('.' + name), text);
  row.querySelector('.state').dataset.tone = f.unready ? 'bad' : tones[f.state] ?? '';
}

// Flows that need attention come first. A row that is in its place is left alone, so that its text can be selected.
function arrange() {
  const body = byId('flows'), wanted = byId('filter').value.toLowerCase();
  const shown = [...flows.values()]
    .filter(({label, status: f}) => [label, f.state, f.leader ?? ''].join('\n').toLowerCase().includes(wanted))
    .sort((a, b) => !a.status.unready - !b.status.unready);
  let next = body.firstElementChild;
  for (const {row} of shown) {
    if (row === next) next = row.nextElementSibling;
    else body.insertBefore(row, next);
  }
  while (body.children.length > shown.length) body.lastElementChild.remove();

  const counts = new Map();
  for (const {status} of flows.values()) counts.set(status.state, (counts.get(status.state) ?? 0) + 1);
  setText(byId('summary'), [...counts].map(([state, count]) => `${whole.format(count)} ${state}`).join(', ') || 'No flows run here.');
}

function setVerdict(text, tone) {
  setText(byId('verdict'), text);
  byId('verdict').dataset.tone = tone;
}

function show(status) {
  const present = new Set(), sum = {rate: 0, lag: 0};
  for (const f of status.flows) {
    const key = JSON.stringify([f.stream, f.name, f.source, f.target]);
    const flow = flows.get(key) ?? addFlow(key, `${f.stream} / ${f.name}`);
    present.add(key);
    flow.status = f;
    record(flow.history, {rate: f.rate, lag: f.lag_messages});
    sum.rate += f.rate;
    sum.lag += f.lag_messages;
    drawRow(flow);
  }
  for (const [key, flow] of flows) {
    if (!present.has(key)) {
      flow.row.remove();
      flows.delete(key);
    }
  }
  record(total, sum);
  arrange();

  const unready = status.flows.filter(f => f.unready).length;
  setVerdict(unready ? `${whole.format(unready)} not ready` : 'ready', unready ? 'bad' : 'good');
  setText(byId('site'), status.site);
  setText(byId('host'), `sr on ${status.host}`);
  document.title = `${unready ? '(!) ' : ''}${status.site} · sr`;
}

async function poll() {
  const abort = new AbortController(), timeout = setTimeout(() => abort.abort(), timeoutMs);
  try {
    const response = await fetch('status', {signal: abort.signal});
    if (!response.ok) throw new Error(response.statusText);
    show(await response.json());
    answered = new Date();
    document.body.classList.remove('stale');
  } catch {
    // What is shown must not pass for the present.
    document.body.classList.add('stale');
    setVerdict(answered ? `no answer since ${answered.toLocaleTimeString()}` : 'no answer', 'bad');
    document.title = '(!) no answer · sr';
    for (const history of [total, ...[...flows.values()].map(flow => flow.history)]) record(history, null);
  }
  clearTimeout(timeout);
  drawCharts();
  setTimeout(poll, pollMs);
}

byId('filter').addEventListener('input', arrange);
byId('all').addEventListener('click', () => choose(null));
poll();
