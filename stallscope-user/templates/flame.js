// A flame graph's details by hover, tap or focus, and its zoom.

for (const graph of document.querySelectorAll("div.flame")) {
  const { style } = /** @type {HTMLElement} */ (graph);
  const details = /** @type {Element} */ (graph.nextElementSibling);
  for (const box of graph.querySelectorAll("button")) {
    box.onpointerenter = box.onfocus = () => {
      details.textContent = box.dataset.details ?? "";
    };
    box.onclick = () => {
      details.textContent = box.dataset.details ?? "";
      const wasZoomed = box.ariaPressed === "true";
      graph.querySelector("[aria-pressed]")?.removeAttribute("aria-pressed");
      if (!wasZoomed) box.ariaPressed = "true";
      style.setProperty("--from", wasZoomed ? "0" : box.style.getPropertyValue("--left"));
      style.setProperty("--span", wasZoomed ? "1" : box.style.getPropertyValue("--width"));
    };
  }
}
