// Zoom and search for an exported flame graph. Names from the trace are only ever read and written as text.
'use strict';
const PADDING = 4, CHARACTER_WIDTH = 7.25, SEARCH_WIDTH = 260;
const HINT = 'Click a frame to zoom in, and press Escape to zoom out. Press / to search.';
const svg = document.documentElement, margin = Number(svg.dataset.margin);
const [layer, details, matched] = ['frames', 'details', 'matched'].map(id => document.getElementById(id));

// Parents come before their children, and siblings from left to right.
const frames = Array.from(layer.children, element => {
    const [title, rect, text] = element.children;
    const start = Number(element.dataset.start), share = Number(element.dataset.share);
    return { element, title, rect, text, start, share, name: element.dataset.name, y: rect.y.baseVal.value };
});
const frameAt = event => frames.find(frame => frame.element === event.target.parentNode);
const holds = (outer, inner) => {
    const middle = inner.start + inner.share / 2;
    return outer.y <= inner.y && outer.start < middle && middle < outer.start + outer.share;
};
let zoomed = frames[0];

const box = svg.appendChild(document.createElementNS(svg.namespaceURI, 'foreignObject'));
const input = box.appendChild(document.createElementNS('http://www.w3.org/1999/xhtml', 'input'));
const place = (element, values) => Object.entries(values).forEach(([key, value]) => element.setAttribute(key, value));

function fit(name, width) {
    const room = Math.floor((width - 2 * PADDING) / CHARACTER_WIDTH);
    return name.length <= room ? name : room < 3 ? '' : name.slice(0, room - 1) + '…';
}

function draw() {
    const full = svg.getBoundingClientRect().width - 2 * margin;
    place(box, { x: margin + full - SEARCH_WIDTH, y: 14, width: SEARCH_WIDTH, height: 32 });
    place(matched, { x: margin + full });
    for (const frame of frames) {
        const inside = holds(zoomed, frame), above = !inside && holds(frame, zoomed);
        frame.element.classList.toggle('above', above);
        frame.element.classList.toggle('away', !inside && !above);
        if (!inside && !above)
            continue;
        const x = margin + (above ? 0 : (frame.start - zoomed.start) / zoomed.share * full);
        const width = above ? full : frame.share / zoomed.share * full;
        place(frame.rect, { x, width: width > 2 ? width - 1 : width });
        place(frame.text, { x: x + PADDING });
        frame.text.textContent = fit(frame.name, width);
    }
}

function zoom(frame) {
    zoomed = frame;
    draw();
}

// What is typed matches as plain text, and as a regular expression if it is one.
function search() {
    const wanted = input.value.toLowerCase();
    let pattern = null, share = 0, outermost = null;
    try {
        pattern = new RegExp(input.value, 'i');
    } catch {
        // It is plain text only.
    }
    for (const frame of frames.slice(1)) {
        const match = wanted !== '' && (frame.name.toLowerCase().includes(wanted) || !!(pattern && pattern.test(frame.name)));
        frame.element.classList.toggle('match', match);
        if (match && !(outermost && holds(outermost, frame))) {
            outermost = frame;
            share += frame.share;
        }
    }
    layer.classList.toggle('searching', wanted !== '');
    matched.textContent = wanted && `${(100 * share).toFixed(2)}% match`;
}

function onKey(event) {
    if (event.key === 'Escape') {
        input.value = '';
        input.blur();
        search();
        zoom(frames[0]);
    } else if (event.target !== input && (event.key === '/' || (event.key === 'f' && (event.ctrlKey || event.metaKey)))) {
        event.preventDefault();
        input.focus();
    }
}

input.placeholder = 'Search (text or regular expression)';
input.addEventListener('input', search);
layer.addEventListener('click', event => zoom(frameAt(event)));
layer.addEventListener('mouseover', event => details.textContent = frameAt(event).title.textContent);
layer.addEventListener('mouseout', () => details.textContent = HINT);
addEventListener('keydown', onKey);
addEventListener('resize', draw);
details.textContent = HINT;
svg.setAttribute('width', '100%');
draw();
