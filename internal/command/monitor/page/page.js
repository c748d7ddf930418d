// Polls the status and shows its fleet. Whatever comes from there is set as text, never as markup.
// A figure that is not known is null, here as there.
'use strict';

const pollMs = 1000, timeoutMs = 5000, samples = 120;
const tones = {copying: 'good', starting: 'warn', retrying: 'warn', unknown: 'warn', stalled: 'bad', failed: 'bad'};
const graveConcerns = ['not ready', 'with missed messages', 'with dead letters'];
// The concerns that a row's other texts do not explain.
const remarks = {
  'behind': 'behind its source',
  'with unknown lag': 'the source has not said how many messages wait',
  'with stale consumers': 'its consumers are stale, so a failover would repeat messages',
};
const whole = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const fine = new Intl.NumberFormat('en', {maximumFractionDigits: 1});
const byId = id => document.getElementById(id);

// What each column sorts by. The figures are negated, so that the largest comes first.
const figure = value => value === null ? null : -value;
const columns = {
  flow: flow => flow.texts.name,
  state: flow => flow.texts.state,
  leader: flow => flow.texts.leader,
  rate: flow => figure(flow.status.rate),
  lag: flow => figure(flow.status.lag_messages),
  copied: flow => figure(flow.status.copied),
  trouble: flow => flow.rank,
};

const flows = new Map(); // key -> {row, history, status, texts, rank}
const total = [];
// view is kept in the URL: filter, sort, reverse, and the flow that is charted.
const view = new URLSearchParams(location.search);
let answered = null;

function changeView(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) view.set(name, value);
    else view.delete(name);
  }
  history.replaceState(null, '', view.size ? `?${view}` : location.pathname);
  arrange();
  drawCharts();
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// setList takes a [text, tone] for each item.
function setList(list, items) {
  while (list.children.length > items.length) list.lastElementChild.remove();
  items.forEach(([text, tone = ''], i) => {
    const item = list.children[i] ?? list.appendChild(document.createElement('li'));
    setText(item, text);
    item.dataset.tone = tone;
  });
}

const known = (value, format) => value === null ? 'unknown' : format(value);
const rateText = rate => (rate < 100 ? fine : whole).format(rate) + '/s';
const bytesText = bytes => `${fine.format(bytes / 2 ** 20)} MiB`;

function ageText(seconds) {
  for (const [unit, size] of [['d', 86400], ['h', 3600], ['min', 60]]) {
    if (seconds >= 2 * size) return `${fine.format(seconds / size)} ${unit}`;
  }
  return `${(seconds < 10 ? fine : whole).format(seconds)} s`;
}

// A sample is null for a poll that got no answer.
function record(history, sample) {
  if (history.push(sample) > samples) history.shift();
}

function drawChart(name, history, format) {
  const chart = byId(name), values = history.map(sample => sample?.[name] ?? null);
  const peak = Math.max(0, ...values), last = values.at(-1) ?? null;
  const path = values.map((value, i) => {
    if (value === null) return '';
    const point = `${samples - values.length + i},${100 - 100 * value / (peak || 1)}`;
    return Number.isFinite(values[i - 1]) ? `L${point}` : `M${point}h0`;
  });
  const partial = last !== null && history.at(-1).partial?.[name];
  chart.querySelector('path').setAttribute('d', path.join(''));
  setText(chart.querySelector('b'), (partial ? 'at least ' : '') + known(last, format));
  setText(chart.querySelector('.dim'), values.some(Number.isFinite) ? `peak ${format(peak)}` : '');
}

function drawCharts() {
  const chosen = flows.get(view.get('flow')), history = chosen?.history ?? total;
  drawChart('rate', history, rateText);
  drawChart('lag', history, whole.format);
  setText(byId('scope'), `${chosen?.texts.name ?? 'All flows'}, over the last two minutes`);
  byId('all').hidden = !chosen;
  for (const flow of flows.values()) flow.button.ariaPressed = flow === chosen;
}

// sum adds up what is known, and says where that is not all.
function sum(parts) {
  const sample = {partial: {}};
  for (const name of ['rate', 'lag']) {
    const values = parts.map(part => part[name]).filter(Number.isFinite);
    sample.partial[name] = values.length < parts.length;
    sample[name] = sample.partial[name] && !values.length ? null : values.reduce((a, b) => a + b, 0);
  }
  return sample;
}

function addFlow(key) {
  const row = byId('row').content.firstElementChild.cloneNode(true), button = row.querySelector('.name');
  button.addEventListener('click', () => changeView({flow: view.get('flow') === key ? '' : key}));
  flows.set(key, {row, button, history: [], texts: {}});
  return flows.get(key);
}

function errorTime(f) {
  if (!f.last_error_time) return '';
  const when = new Date(f.last_error_time).toLocaleString();
  if (f.recovered) return when;
  if (f.retry_in_seconds) return `${when}; next try in ${ageText(Math.ceil(f.retry_in_seconds))}`;
  return ['retrying', 'stalled'].includes(f.state) ? `${when}; trying again now` : `last error at ${when}`;
}

function errorText(f) {
  if (!f.last_error || f.unready?.includes(f.last_error)) return '';
  return f.recovered ? `Recovered from: ${f.last_error}` : f.last_error;
}

function consumersText(f) {
  if (!f.replica || f.unseen) return '';
  return f.consumers_at ? `replica; consumers as of ${ageText(f.consumers_age_seconds ?? 0)} ago` : 'replica; consumers not followed yet';
}

function drawRow(flow) {
  const {row, status: f} = flow;
  const texts = {
    name: `${f.stream} / ${f.name}`,
    ends: `${f.source} → ${f.target}`,
    state: f.state,
    leader: (f.unseen ? f.leader : f.node) ?? 'unknown',
    rate: known(f.rate, rateText),
    lag: known(f.lag_messages, whole.format),
    age: f.lag_seconds ? ageText(f.lag_seconds) : '',
    retained: f.lag_bytes ? `${bytesText(f.lag_bytes)} retained` : '',
    copied: known(f.copied, whole.format),
    unready: f.unready ?? '',
    remark: f.unseen ?? remarks[f.concern] ?? '',
    lost: [[f.missed, 'missed'], [f.dead_letters, 'set aside']]
      .filter(([count]) => count).map(([count, what]) => `${whole.format(count)} ${what}`).join(', '),
    error: errorText(f),
    when: errorTime(f),
    differences: Object.values(f.differences ?? {}).map(text => `differs: ${text}`).join('\n'),
    consumers: consumersText(f),
  };
  for (const [name, text] of Object.entries(texts)) {
    if (text !== flow.texts[name]) row.querySelector('.' + name).textContent = text;
  }
  flow.texts = texts;
  row.classList.toggle('recovered', !!f.recovered);
  row.querySelector('.state').dataset.tone = f.unready ? 'bad' : tones[f.state] ?? '';
}

const sortColumn = () => Object.hasOwn(columns, view.get('sort')) ? view.get('sort') : 'trouble';
const alphabet = new Intl.Collator('en', {numeric: true});

// What is unknown comes last, whichever way a column is sorted.
function order() {
  const value = columns[sortColumn()], direction = view.has('reverse') ? -1 : 1;
  return (a, b) => {
    const x = value(a), y = value(b);
    if (x === null || y === null) return (x === null) - (y === null) || a.rank - b.rank;
    return direction * (typeof x === 'string' ? alphabet.compare(x, y) : x - y) || a.rank - b.rank;
  };
}

// A row that is in its place is left alone, so that its text can be selected.
function arrange() {
  const body = byId('flows'), filter = view.get('filter') ?? '', wanted = filter.trim().toLowerCase();
  const shown = [...flows.values()]
    .filter(({texts, status}) => [...Object.values(texts), status.concern].join('\n').toLowerCase().includes(wanted))
    .sort(order());
  let next = body.firstElementChild;
  for (const {row} of shown) {
    if (row === next) next = row.nextElementSibling;
    else body.insertBefore(row, next);
  }
  while (body.children.length > shown.length) body.lastElementChild.remove();

  for (const button of document.querySelectorAll('th button')) {
    const descending = button.parentElement.classList.contains('number') !== view.has('reverse');
    button.parentElement.ariaSort = button.value === sortColumn() ? (descending ? 'descending' : 'ascending') : null;
  }
  const states = Map.groupBy(flows.values(), flow => flow.status.state);
  const counts = [...states].map(([state, {length}]) => `${whole.format(length)} ${state}`).join(', ');
  setText(byId('summary'), counts + (shown.length < flows.size ? `; ${whole.format(shown.length)} shown` : ''));
  setText(byId('none'), shown.length || !answered ? '' : flows.size ? `No flow matches “${filter}”.` : 'There are no flows.');
}

function setVerdict(text, tone, site) {
  setText(byId('verdict'), text);
  byId('verdict').dataset.tone = tone;
  document.title = `${tone === 'good' ? '' : '(!) '}${site} · sr`;
}

function nodeItem(node) {
  if (!node.live) return [`${node.name}: silent for ${ageText(node.age_seconds)}`, 'bad'];
  return [`${node.name}${node.self ? ' (this node)' : ''}: ${whole.format(node.flows)} ${node.flows === 1 ? 'flow' : 'flows'}`];
}

function show({site, fleet}) {
  // A flow keeps its row and its history when it moves. Only one that runs on several nodes has a row for each.
  const nameOf = f => `${f.stream} ${f.name}`, namesakes = Map.groupBy(fleet.flows, nameOf), present = new Set();
  fleet.flows.forEach((f, rank) => {
    const key = namesakes.get(nameOf(f)).length > 1 ? `${nameOf(f)} ${f.node}` : nameOf(f);
    const flow = Object.assign(flows.get(key) ?? addFlow(key), {status: f, rank});
    present.add(key);
    record(flow.history, {rate: f.rate, lag: f.lag_messages});
    drawRow(flow);
  });
  for (const [key, flow] of flows) {
    if (!present.has(key)) {
      flow.row.remove();
      flows.delete(key);
    }
  }
  record(total, sum([...flows.values()].map(flow => flow.history.at(-1))));
  arrange();

  const grave = fleet.flows.some(f => graveConcerns.includes(f.concern));
  setVerdict(fleet.verdict, fleet.verdict === 'ready' ? 'good' : grave ? 'bad' : 'warn', site);
  setText(byId('site'), site);
  setList(byId('nodes'), fleet.nodes.map(nodeItem));
  setList(byId('notices'), fleet.notices.map(({node, text}) => [node ? `${node}: ${text}` : text]));
}

async function poll() {
  try {
    const response = await fetch('status', {signal: AbortSignal.timeout(timeoutMs)});
    if (!response.ok) throw new Error(response.statusText);
    const status = await response.json();
    answered = new Date();
    show(status);
    document.body.classList.remove('stale');
  } catch {
    // What is shown must not pass for the present.
    document.body.classList.add('stale');
    setVerdict(answered ? `no answer since ${answered.toLocaleTimeString()}` : 'no answer', 'bad', 'no answer');
    for (const history of [total, ...[...flows.values()].map(flow => flow.history)]) record(history, null);
  }
  drawCharts();
  setTimeout(poll, pollMs);
}

byId('filter').value = view.get('filter') ?? '';
byId('filter').addEventListener('input', () => changeView({filter: byId('filter').value}));
byId('all').addEventListener('click', () => changeView({flow: ''}));
for (const button of document.querySelectorAll('th button')) {
  button.addEventListener('click', () => {
    const again = sortColumn() === button.value && !view.has('reverse');
    changeView({sort: button.value, reverse: again ? '1' : ''});
  });
}
new ResizeObserver(([top]) => document.documentElement.style.setProperty('--top', `${top.contentRect.height}px`)).observe(byId('top'));
poll();
