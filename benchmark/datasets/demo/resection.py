"""The plan of a large resection, in which TLS are rare and much else resembles them.

Each look-alike shares something with a TLS and differs from it as it does under the microscope.
docs/datasets.md lists them. Lengths are in µm.
"""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
import shapely
from PIL import Image, ImageChops, ImageDraw, ImageFilter
from shapely import LineString, Point, Polygon
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry
from shapely.ops import substring

from benchmark.datasets.demo.section import COARSE, TLS_CORES, Points, blob
from benchmark.datasets.demo.textures import MPP, Kind

TLS_RADIUS = {1: (90, 170), 2: (140, 220), 3: (190, 290)}
STAGE_TURNS = (3, 1, 2, 1, 1)
"""Early TLS are the commonest, as in TCGA-COAD."""
TLS_SHARE = (0.014, 0.019)
NODE_RADIUS = (650, 1300)
BLOCK_MM2 = 53
"""A section has one of each region for this much tissue, so that size changes no proportion."""


@dataclass(frozen=True)
class Resection:
    kinds: Image.Image
    """The `Kind` of each pixel. The next three maps are `COARSE` times coarser."""
    infiltrate: Image.Image
    """The share of the stroma that lymphocytes take up, out of 255."""
    folds: Image.Image
    ink: Image.Image
    outlines: list[tuple[int, Points]]
    """Each TLS's stage and vertices, in pixels."""
    look_alikes: dict[str, list[Polygon]]


def plan_resection(
    rng: np.random.Generator, size: tuple[int, int], has_tls: bool, has_nodes: bool
) -> Resection:
    """Lay out a section on a slide of `size` pixels."""
    plan = _Planner(rng, size)
    blocks = range(max(1, round(plan.tissue.area / 1e6 / BLOCK_MM2)))
    for _ in blocks:
        plan.wall()
    beds = [plan.tumour_bed() for _ in blocks]
    for bed in beds:
        if has_nodes:
            plan.lymph_node(bed)
        plan.solid_nests(bed)
        plan.diffuse_lymphocytes(bed)
        plan.fold()
        plan.pen()
    if has_tls:
        plan.tls(shapely.union_all(beds))
    return plan.finish()


class _Planner:
    def __init__(self, rng: np.random.Generator, size: tuple[int, int]) -> None:
        self.rng, self.extent = rng, np.array(size) * MPP
        coarse = -(-size[0] // COARSE), -(-size[1] // COARSE)
        self.kinds = Image.new("L", size, Kind.GLASS)
        self.infiltrate, self.folds, self.ink = (Image.new("L", coarse) for _ in range(3))
        self.outlines: list[tuple[int, Points]] = []
        self.look_alikes: dict[str, list[Polygon]] = {}
        self.taken: list[BaseGeometry] = []
        outline = Polygon((1 + 0.93 * blob(rng, 1, 0.045, squareness=3.2)) * self.extent / 2)
        self.tissue = outline & shapely.box(60, 60, *(self.extent - 60))
        self.fill(self.tissue, Kind.STROMA)

    def finish(self) -> Resection:
        maps = self.kinds, self.infiltrate, self.folds, self.ink.filter(ImageFilter.BoxBlur(1))
        return Resection(*maps, self.outlines, self.look_alikes)

    def wall(self) -> None:
        """Fat, a band of muscle, and a stretch of normal crypts."""
        self.fill(self.oval(self.anywhere(), self.rng.uniform(1200, 1900), 0.2), Kind.FAT)
        muscle = self.curve(self.anywhere(), 6000, 0.04).buffer(self.rng.uniform(350, 600))
        self.fill(muscle, Kind.MUSCLE)
        mucosa = self.stretch(self.tissue, 6000).buffer(self.rng.uniform(500, 800))
        self.fill(mucosa, Kind.INFLAMED_STROMA)
        self.glands(mucosa, (34, 44), 0.05, 0.95)
        self.taken.append(mucosa)  # A follicle here would be the gut's own, and no TLS.

    def tumour_bed(self) -> BaseGeometry:
        radius = min(self.rng.uniform(1700, 2300), self.extent.min() / 3.5)
        bed = self.oval(self.anywhere(0.25), radius, 0.16) & self.tissue
        self.fill(bed, Kind.STROMA)
        self.glands(bed, (45, 85), 0.17, 0.75)
        return bed

    def glands(
        self, region: BaseGeometry, radii: tuple[int, int], roughness: float, share: float
    ) -> None:
        rng, step, (left, top, right, bottom) = self.rng, 2.2 * radii[1], region.bounds
        x, y = np.meshgrid(np.arange(left, right, step), np.arange(top, bottom, 0.87 * step))
        x[::2] += step / 2
        centres = np.column_stack([x.ravel(), y.ravel()]) + rng.normal(0, step / 12, (x.size, 2))
        inside = shapely.contains_xy(region & self.tissue.buffer(-step), centres)
        draw = ImageDraw.Draw(self.kinds)
        for centre in centres[inside & (rng.random(x.size) < share)]:
            gland = blob(rng, rng.uniform(*radii), roughness)[::3]
            rings = (
                (1, Kind.NUCLEI_ROW),
                (0.72, Kind.CYTOPLASM),
                (rng.uniform(0.2, 0.4), Kind.GLASS),
            )
            for size, kind in rings:
                draw.polygon(((centre + gland * size) / MPP).ravel().tolist(), fill=kind)

    def lymph_node(self, bed: BaseGeometry) -> None:
        """In fat: a capsule, the sinus under it, a cortex of follicles, and medullary sinuses."""
        rng, radius = self.rng, self.rng.uniform(*NODE_RADIUS)
        regions = self.tissue - bed.buffer(radius), self.tissue
        if (centre := self.room(1.25 * radius, *regions)) is None:
            return
        node = self.oval(centre, radius, 0.07)
        self.fill(node.buffer(rng.uniform(150, 400)), Kind.FAT)
        self.fill(node, Kind.CAPSULE)
        self.fill(sinus := node.buffer(-rng.uniform(30, 55)), Kind.SINUS)
        self.fill(cortex := sinus.buffer(-rng.uniform(12, 25)), Kind.LYMPHOCYTES)
        for start in centre + rng.normal(0, radius / 6, (round(radius / 110), 2)):
            channel = self.curve(start, radius / 2, 0.25).buffer(rng.uniform(8, 22))
            self.fill(channel & cortex.buffer(-300), Kind.SINUS)
        row = cortex.buffer(-200).boundary
        for along in np.linspace(0, 1, int(row.length / 430), endpoint=False):
            place = shapely.get_coordinates(row.interpolate(along, normalized=True))[0]
            stage = int(rng.choice([2, 3, 3]))
            self.core(place + rng.normal(0, 18, 2), stage, rng.uniform(*TLS_RADIUS[stage]))
        self.record("lymph node", node, clearance=250)

    def solid_nests(self, bed: BaseGeometry) -> None:
        """Poorly differentiated tumour, in groups of nests. Some have a necrotic centre."""
        rng = self.rng
        if (focus := self.room(300, bed)) is None:
            return
        group = Point(focus).buffer(1300) & bed
        for region in [group] * int(rng.integers(6, 13)) + [bed] * 2:
            radius = rng.uniform(90, 330)
            if (centre := self.room(radius, region)) is not None:
                nest = self.oval(centre, radius, 0.13)
                self.fill(nest.buffer(30), Kind.STROMA)
                if rng.random() < 0.5:  # Tumour shrinks from its stroma in processing.
                    self.fill(translate(nest, *rng.normal(0, 7, 2)), Kind.GLASS)
                self.fill(nest, Kind.SOLID_TUMOUR)
                if radius > 180 and rng.random() < 0.5:
                    self.fill(self.oval(centre, 0.35 * radius, 0.2), Kind.NECROSIS)
                self.record("dense tumour", nest, clearance=20)

    def diffuse_lymphocytes(self, bed: BaseGeometry) -> None:
        """A band along the invasive margin, and streaks elsewhere. Neither has an edge."""
        rng = self.rng
        streaks = [self.curve(self.anywhere(), rng.uniform(1200, 2400), 0.12) for _ in "ab"]
        nodes = shapely.union_all(self.look_alikes.get("lymph node", [])).buffer(700)
        for line in (self.stretch(bed, rng.uniform(2500, 5000)), *streaks):
            # A short piece would be round, and so could fairly be called an early TLS.
            pieces = shapely.get_parts((line & self.tissue) - nodes)
            course = shapely.union_all([piece for piece in pieces if piece.length > 900])
            width = rng.uniform(250, 480)
            self.fade(course, width, rng.uniform(0.65, 0.95))
            self.record("diffuse lymphocytes", course.buffer(width / 2), clearance=100)

    def fold(self) -> None:
        """Pleats, widest at the middle, in which the section lies on itself."""
        for _ in range(self.rng.integers(1, 4)):
            line = self.curve(self.anywhere(), self.rng.uniform(900, 3500), 0.04)
            spine = shapely.get_coordinates(line)
            across = np.gradient(spine, axis=0)[:, ::-1] * (1, -1)
            across /= np.linalg.norm(across, axis=1, keepdims=True)
            across *= (
                self.rng.uniform(50, 150) * np.sin(np.linspace(0.05, 3.09, len(spine)))[:, None]
            )
            pleat = Polygon([*(spine + across), *(spine - across)[::-1]]).buffer(0) & self.tissue
            _paint(self.folds, pleat, 255, MPP * COARSE)
            self.record("fold", pleat, clearance=0)

    def pen(self) -> None:
        """On most slides, a pathologist's dots and a stroke."""
        rng = self.rng
        if rng.random() < 0.35:
            return
        marks = [self.oval(self.anywhere(), rng.uniform(150, 330), 0.07) for _ in range(4)]
        stroke = self.curve(self.anywhere(), rng.uniform(2000, 4500), 0.1)
        for mark in (*marks, stroke.buffer(rng.uniform(110, 200))):
            _paint(self.ink, mark, int(rng.integers(170, 240)), MPP * COARSE)
            self.record("pen", mark, clearance=30)

    def tls(self, beds: BaseGeometry) -> None:
        """Mostly near the invasive margin, and otherwise in any tissue, fat included."""
        rng, left = self.rng, self.rng.uniform(*TLS_SHARE) * self.tissue.area
        margin = beds.boundary.buffer(1100) & self.tissue
        for stage in cycle(STAGE_TURNS):
            radius = rng.uniform(*TLS_RADIUS[stage])
            preferred = margin if rng.random() < 0.65 else self.tissue
            centre = self.room(1.4 * radius, preferred, self.tissue)
            if centre is None or (aggregate := self.oval(centre, radius, 0.08)).area > left:
                if stage == 1:  # Not even the smallest kind fits.
                    return
                continue
            left -= aggregate.area
            self.fill(aggregate.buffer(25), Kind.STROMA)
            self.fade(aggregate, rng.uniform(40, 160), rng.uniform(0.25, 0.55))
            self.fill(aggregate, Kind.LYMPHOCYTES)
            self.core(centre, stage, radius)
            self.taken.append(aggregate.buffer(80))
            self.outlines.append((stage, shapely.get_coordinates(aggregate)[:-1] / MPP))

    def core(self, centre: Points, stage: int, radius: float) -> None:
        """The middle of a follicle, which is the same in a TLS and in a lymph node."""
        outline = blob(self.rng, radius * self.rng.uniform(0.34, 0.46), 0.07)
        for size, kind in TLS_CORES[stage]:
            self.fill(Polygon(centre + outline * size), kind)

    def fill(self, shape: BaseGeometry, kind: Kind) -> None:
        _paint(self.kinds, shape & self.tissue, kind, MPP)

    def fade(self, shape: BaseGeometry, width: float, peak: float) -> None:
        """Add lymphocytes that thin out from `peak` at the shape to none at `width` from it."""
        layer = Image.new("L", self.infiltrate.size)
        for distance in np.linspace(1, 0, 16, endpoint=False):
            share = peak * np.cos(distance * np.pi / 2) ** 2
            _paint(layer, shape.buffer(width * distance, 4), round(255 * share), MPP * COARSE)
        self.infiltrate = ImageChops.lighter(self.infiltrate, layer)

    def record(self, name: str, shape: BaseGeometry, clearance: float) -> None:
        self.look_alikes.setdefault(name, []).extend(_polygons(shape))
        self.taken += _polygons(shape.buffer(clearance))

    def anywhere(self, margin: float = 0.12) -> Points:
        return self.rng.uniform(margin, 1 - margin, 2) * self.extent

    def room(self, radius: float, *regions: BaseGeometry) -> Points | None:
        """A place with `radius` of free tissue around it, in the first region that has one."""
        obstacles = [self.tissue.boundary, *self.taken]
        for region in filter(None, regions):
            tries = self.rng.uniform(region.bounds[:2], region.bounds[2:], (300, 2))
            for place in tries[shapely.contains_xy(region, tries)]:
                if not shapely.dwithin(obstacles, Point(place), radius).any():
                    return np.array(place)
        return None

    def oval(self, centre: Points, radius: float, roughness: float) -> BaseGeometry:
        stretch, angle = self.rng.uniform(1, 1.22), self.rng.uniform(0, np.pi)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        outline = blob(self.rng, radius, roughness) * (stretch, 1 / stretch) @ turn
        return Polygon(centre + outline).buffer(0)

    def curve(self, centre: Points, length: float, bend: float) -> LineString:
        angles = self.rng.uniform(0, 2 * np.pi) + self.rng.normal(0, bend, 32).cumsum()
        path = np.column_stack([np.cos(angles), np.sin(angles)]).cumsum(axis=0) * length / 32
        return LineString(centre + path - path.mean(axis=0))

    def stretch(self, region: BaseGeometry, length: float) -> BaseGeometry:
        """A part of a region's outline."""
        edge = max(_polygons(region), key=lambda each: each.area).exterior
        start = self.rng.uniform(0, max(edge.length - length, 0))
        return substring(LineString(edge), start, start + length)


def _polygons(shape: BaseGeometry) -> list[Polygon]:
    return [part for part in shapely.get_parts(shape) if isinstance(part, Polygon) and part.area]


def _paint(image: Image.Image, shape: BaseGeometry, value: int, mpp: float) -> None:
    for part in _polygons(shape):
        outline = shapely.get_coordinates(part.exterior) / mpp
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), fill=value)
