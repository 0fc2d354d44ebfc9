// The map: plots, tracks and vehicles. All knowledge of Leaflet is here.

const TRACK = "#f07c00";
const STYLES = {
  unfinished: { color: "#8b938d", weight: 0.6, fillColor: "#fff" },
  refly: { color: "#c4161c", weight: 2, fillColor: "#ffd9d6" },
};

export class Field {
  constructor(element, onPick) {
    const options = { preferCanvas: true, zoomSnap: 0, maxZoom: 26, attributionControl: false };
    this.map = L.map(element, { ...options, renderer: L.canvas({ tolerance: 2 }) });
    this.map.setView([0, 0], 2);
    L.control.scale({ imperial: false }).addTo(this.map);
    this.map.createPane("vehicles").style.pointerEvents = "none";
    this.above = { renderer: L.canvas({ pane: "vehicles" }), interactive: false };
    this.plots = L.featureGroup().addTo(this.map);
    this.plots.on("click", (event) => onPick(event.propagatedFrom.plot));
    this.vehicles = new Map();
    // The view follows the plots until someone moves it.
    this.following = true;
    for (const name of ["pointerdown", "wheel", "keydown"]) {
      element.addEventListener(name, () => (this.following = false), { capture: true });
    }
    new ResizeObserver(() => {
      this.map.invalidateSize();
      this.follow();
    }).observe(element);
  }

  clear() {
    this.plots.clearLayers();
    this.extent = null;
    this.fit = null;
    this.mark(null);
  }

  get isEmpty() {
    return !this.bounds().isValid();
  }

  draw(plot, kind, colour) {
    if (!plot.geometry) return;
    if (!plot.shape) {
      plot.shape = shapeOf(plot.geometry, { fillOpacity: 1 });
      plot.shape.plot = plot;
      plot.look = null;
      this.plots.addLayer(plot.shape);
      this.extent = null;
    }
    if (plot.look === (colour ?? kind)) return;
    plot.look = colour ?? kind;
    plot.shape.setStyle(STYLES[kind] ?? { color: colour, weight: 0.6, fillColor: colour });
    // Where two devices share a field, what one has measured shows over what the other has not.
    if (kind === "unfinished") plot.shape.bringToBack();
    if (kind === "ok") plot.shape.bringToFront();
  }

  erase(plot) {
    if (plot.shape) this.plots.removeLayer(plot.shape);
    plot.shape = this.extent = null;
  }

  mark(plot, reveal = false) {
    this.marker?.remove();
    if (!plot?.geometry) return;
    const style = { ...this.above, color: "#ff2bd1", weight: 4, fill: false };
    this.marker = shapeOf(plot.geometry, style).addTo(this.map);
    const centre = L.featureGroup([this.marker]).getBounds().getCenter();
    if (reveal && !this.map.getBounds().contains(centre)) this.map.panTo(centre);
  }

  drive(device, shown) {
    let vehicle = this.vehicles.get(device.name);
    if (!vehicle || (vehicle.survey && vehicle.survey !== device.survey)) {
      vehicle?.layers.remove();
      const line = L.polyline([], { ...this.above, color: TRACK, weight: 1.5, opacity: 0.8 });
      const dot = L.circleMarker([0, 0], { ...this.above, radius: 9, color: "#fff", fillOpacity: 1 });
      vehicle = { line, dot, layers: L.layerGroup([line, dot]) };
      this.vehicles.set(device.name, vehicle);
    }
    vehicle.survey = device.survey;
    if (device.track.length) {
      vehicle.line.setLatLngs(vehicle.line.getLatLngs().concat(device.track).slice(-20000));
    }
    vehicle.shown = shown && Boolean(device.position);
    if (!vehicle.shown) return void vehicle.layers.remove();
    vehicle.dot.setLatLng([device.position.lat, device.position.lon]);
    vehicle.dot.setStyle({ fillColor: device.state === "online" ? TRACK : "#8b938d" });
    vehicle.layers.addTo(this.map);
  }

  bounds() {
    if (!this.extent) this.extent = this.plots.getBounds();
    if (this.extent.isValid()) return this.extent;
    const shown = [...this.vehicles.values()].filter((vehicle) => vehicle.shown);
    return L.featureGroup(shown.map((vehicle) => vehicle.line)).getBounds();
  }

  follow(again = false) {
    this.following ||= again;
    if (!this.following || this.isEmpty) return;
    // Fitting draws every plot again, so it is done only when it would change the view.
    const fit = `${this.bounds().toBBoxString()} ${this.map.getSize()}`;
    if (again || fit !== this.fit) {
      this.map.fitBounds(this.bounds(), { padding: [24, 24], maxZoom: 23, animate: false });
    }
    this.fit = fit;
  }
}

function shapeOf({ type, coordinates }, style) {
  if (type === "Point") return L.circleMarker([coordinates[1], coordinates[0]], { ...style, radius: 8 });
  const rings = L.GeoJSON.coordsToLatLngs(coordinates, type === "Polygon" ? 1 : 2);
  return L.polygon(rings, { ...style, smoothFactor: 0.3 });
}
