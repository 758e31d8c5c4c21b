"""The cold start of each peer, as an SVG bar chart."""

PEERS = {
    "plain_kopf": ("kopf, defaults", "#8c959f"),
    "tuned_kopf": ("kopf, tuned", "#8c959f"),
    "ours": ("Kopfstand", "#0969da"),
    "floor": ("Bare loop", "#8c959f"),
}
PANELS = {"cpu": "Operator CPU, s", "wall": "Time to all Ready, s", "rss": "Peak RSS, MB"}


def chart(medians):
    peers = {name: look for name, look in PEERS.items() if name in medians}
    parts = ['<rect width="780" height="158" fill="white"/>']
    for row, (name, _) in enumerate(peers.values()):
        parts.append(f'<text x="10" y="{53 + 28 * row}">{name}</text>')
    for column, (figure, title) in enumerate(PANELS.items()):
        left, most = 100 + 225 * column, max(medians[peer][figure] for peer in peers)
        parts.append(f'<text x="{left}" y="22" font-weight="bold">{title}</text>')
        for row, (peer, (_, colour)) in enumerate(peers.items()):
            width, top = round(160 * medians[peer][figure] / most), 38 + 28 * row
            parts.append(f'<rect x="{left}" y="{top}" width="{width}" height="20" fill="{colour}"/>')
            parts.append(f'<text x="{left + width + 6}" y="{top + 15}">{medians[peer][figure]:.3g}</text>')
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 158" {font}>'
    return "\n".join([head, *parts, "</svg>\n"])
