{
  const find = id => document.getElementById(id), view = find("view");
  const stages = [...document.querySelectorAll("[data-stage]")];
  const rows = () => [...find("slides").tBodies[0].rows];
  const MOST_ZOOM = 6;  // Screen pixels to half a pixel of the mask.
  let row, slide, paths = [], chosen = -1, centre, zoom;

  const element = (kind, attributes) => {
    const made = document.createElementNS(view.namespaceURI, kind);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const screen = () => view.getBoundingClientRect();
  const fitting = (width, height) => Math.min(screen().width / width, screen().height / height);
  const bounded = value => {
    const whole = fitting(...slide.size);
    return Math.min(Math.max(value, whole), Math.max(MOST_ZOOM, whole));
  };

  const draw = () => {
    if (!slide) return;
    centre = centre.map((place, axis) => Math.min(Math.max(place, 0), slide.size[axis]));
    const width = screen().width / zoom, height = screen().height / zoom;
    view.setAttribute("viewBox", [centre[0] - width / 2, centre[1] - height / 2, width, height].join(" "));
    const most = 140 * slide.um / zoom, power = 10 ** Math.floor(Math.log10(most));
    const um = power * ([5, 2].find(step => step * power <= most) ?? 1);
    find("ruler").style.width = `${um / slide.um * zoom}px`;
    find("ruler").textContent = um < 1000 ? `${um} µm` : `${um / 1000} mm`;
  };

  const frame = ({ x, y, width, height }, margin) => {
    centre = [x + width / 2, y + height / 2];
    zoom = bounded(fitting(width * margin, height * margin));
    draw();
  };
  const fit = () => slide && frame({ x: 0, y: 0, width: slide.size[0], height: slide.size[1] }, 1);

  // What lies under the point, which is given from the middle of the view, stays there.
  const zoomBy = (factor, point = [0, 0]) => {
    if (!slide) return;
    const before = zoom;
    zoom = bounded(zoom * factor);
    centre = centre.map((place, axis) => place + point[axis] * (1 / before - 1 / zoom));
    draw();
  };
  const pointOf = event => {
    const { left, top, width, height } = screen();
    return [event.clientX - left - width / 2, event.clientY - top - height / 2];
  };

  const choose = number => {
    paths[chosen]?.classList.remove("chosen");
    paths[chosen = number].classList.add("chosen");
    const { stage, area, confidence, agreement } = slide.objects[number];
    const facts = [stages[stage - 1].dataset.name, `${+(area / 1e6).toPrecision(3)} mm²`, `confidence ${confidence.toFixed(2)}`];
    if (agreement !== null) facts.push(`agreement ${Math.round(100 * agreement)}%`);
    find("about").textContent = `Object ${number + 1} of ${paths.length}: ${facts.join(", ")}`;
  };
  const visitObject = step => {
    if (!paths.length) return;
    choose((Math.max(chosen, -(step > 0)) + step + paths.length) % paths.length);
    frame(paths[chosen].getBBox(), 1.8);
  };

  window.showSlide = loaded => {
    if (loaded.slide !== row.dataset.slide) return;  // The reader has moved on.
    slide = loaded;
    find("pictures").append(...slide.pictures.map(([x, y, right, bottom, href]) =>
      element("image", { x, y, width: right - x, height: bottom - y, href, preserveAspectRatio: "none" })));
    paths = slide.objects.map(each => find(`stage-${each.stage}`).appendChild(element("path", { d: each.path })));
    for (const box of stages) {
      box.parentElement.lastElementChild.textContent = find(`stage-${box.dataset.stage}`).childElementCount;
    }
    find("region").setAttribute("d", slide.region);
    find("region-key").hidden = !slide.region;
    find("simplified").hidden = !slide.isSimplified;
    find("scale").hidden = false;
    find("about").textContent = paths.length ? "Click an object, or step through them from the largest." : "No objects.";
    fit();
  };

  const open = () => {
    const name = decodeURIComponent(location.hash.replace("#slide=", ""));
    row?.removeAttribute("aria-current");
    row = rows().find(each => each.dataset.slide === name) ?? rows()[0];
    row.setAttribute("aria-current", "true");
    const list = find("slides");
    if (row.offsetTop < list.scrollTop + list.tHead.offsetHeight || row.offsetTop + row.offsetHeight > list.scrollTop + list.clientHeight) {
      list.scrollTop = row.offsetTop - list.clientHeight / 2;
    }
    slide = undefined, paths = [], chosen = -1;
    for (const layer of view.querySelectorAll("#pictures, #outlines g")) layer.replaceChildren();
    for (const box of stages) box.parentElement.lastElementChild.textContent = "";
    for (const id of ["scale", "region-key", "simplified"]) find(id).hidden = true;
    find("region").removeAttribute("d");
    find("name").textContent = row.dataset.slide;
    find("still").href = `${encodeURIComponent(row.dataset.slide)}_overlay.jpg`;
    find("about").textContent = "Loading…";
    const asked = row, script = Object.assign(document.createElement("script"), { src: row.dataset.view });
    script.onload = () => script.remove();
    script.onerror = () => {
      script.remove();
      if (asked === row) find("about").textContent = "Its view is not in index_files. That folder was not copied, or an earlier release predicted this slide.";
    };
    document.head.append(script);
  };
  const visitSlide = step => {
    const shown = rows().filter(each => !each.hidden);
    shown[shown.indexOf(row) + step]?.querySelector("a").click();
  };

  const showLayers = () => {
    find("outlines").style.visibility = find("overlay").checked ? "" : "hidden";
    for (const box of stages) find(`stage-${box.dataset.stage}`).style.visibility = box.checked ? "" : "hidden";
  };

  const pointers = new Map();
  let travelled;
  view.onpointerdown = event => {
    if (event.button) return;
    pointers.set(event.pointerId, pointOf(event));
    travelled = 0;
  };
  addEventListener("pointermove", event => {
    const from = pointers.get(event.pointerId), to = pointOf(event);
    if (!from || !slide) return;
    const other = [...pointers.values()].find(point => point !== from);
    const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    pointers.set(event.pointerId, to);
    travelled += distance(from, to);
    if (other) return zoomBy(distance(to, other) / (distance(from, other) || 1), other);
    centre = centre.map((place, axis) => place - (to[axis] - from[axis]) / zoom);
    draw();
  });
  for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, event => pointers.delete(event.pointerId));
  view.onclick = event => { if (travelled < 5 && paths.includes(event.target)) choose(paths.indexOf(event.target)); };
  view.ondblclick = event => zoomBy(2, pointOf(event));
  view.addEventListener("wheel", event => {
    event.preventDefault();
    zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 250)), pointOf(event));
  }, { passive: false });

  const buttons = {
    "previous": [() => visitSlide(-1), "ArrowLeft"], "next": [() => visitSlide(1), "ArrowRight"],
    "previous-object": [() => visitObject(-1), "p"], "next-object": [() => visitObject(1), "n"],
    "zoom-out": [() => zoomBy(1 / 2), "-"], "zoom-in": [() => zoomBy(2), "+", "="],
    "fit": [fit, "0"], "overlay": [showLayers, "o"],
  };
  for (const [id, [act]] of Object.entries(buttons)) find(id).addEventListener("click", act);
  for (const box of stages) box.onchange = showLayers;
  addEventListener("keydown", event => {
    if (event.target === find("filter") || event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    find(Object.keys(buttons).find(id => buttons[id].includes(key)))?.click();
  });
  find("filter").oninput = ({ target }) => {
    for (const each of rows()) each.hidden = !each.dataset.slide.toLowerCase().includes(target.value.trim().toLowerCase());
  };
  find("slides").tBodies[0].onclick = event => { if (event.isTrusted) find("name").scrollIntoView({ block: "nearest" }); };
  addEventListener("hashchange", open);
  addEventListener("pageshow", showLayers);  // A browser may restore the boxes as they were left.
  new ResizeObserver(() => zoomBy(1)).observe(view);
  open();
}
