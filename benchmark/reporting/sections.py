"""What a report says, in order."""

from collections.abc import Iterator, Sequence

from benchmark.reporting.chart import Chart
from benchmark.reporting.claims import judge, verdict_tables
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.costs import cost_charts, cost_table
from benchmark.reporting.document import Block, Bullets, Heading
from benchmark.reporting.failures import slide_tables
from benchmark.reporting.figures import charts
from benchmark.reporting.findings import findings
from benchmark.reporting.gallery import failure_galleries, galleries
from benchmark.reporting.methods import methods
from benchmark.reporting.published import beside_published, departures, study_of
from benchmark.reporting.results_table import ResultsTable
from benchmark.reporting.sizes import by_size
from benchmark.reporting.tables import class_tables, object_table, score_notes, score_table
from benchmark.scoring.names import SCOPES


def sections(tables: Sequence[ResultsTable]) -> Iterator[Block | Chart]:
    analyses = [Analysis(table) for table in tables]
    yield from (Heading("Findings"), Bullets(findings(analyses)))
    for analysis in analyses:
        yield Heading(analysis.table.title if len(tables) > 1 else "Results")
        caveats = analysis.table.caveats()
        for each in _results(analysis):
            yield each._replace(caption=each.caption + caveats) if isinstance(each, Chart) else each
    if verdicts := verdict_tables(judge(analyses)):
        yield Heading("Verdicts on the claims")
        yield from verdicts
    yield Heading("Methods")
    yield from filter(None, methods(tables))
    for study in {each.source: each for each in map(study_of, tables) if each}.values():
        own = [each for each in tables if study_of(each) == study]
        if study.is_published and (found := departures(study, own)):
            yield from (Heading(f"Departures from {study.source}", 3), Bullets(found))


def _results(analysis: Analysis) -> Iterator[Block | Chart]:
    table, columns = analysis.table, analysis.table.scored_columns
    for scores in (score_table(table, scope) for scope in SCOPES):
        yield scores.transposed() if table.across else scores
    yield Bullets(score_notes(table))
    yield from beside_published(table)
    if not columns:
        return

    yield Heading("Figures", 3)
    yield from (chart for column in columns for chart in galleries(table, column))
    yield from charts(analysis)

    yield Heading("Statistics", 3)
    yield from map(analysis.interval_table, columns)
    if analysis.pairs["tissue"]:
        yield analysis.pair_table()
    yield from (each for column in columns for each in class_tables(table, column))

    yield Heading("Where the models fail", 3)
    for column in columns:
        if (objects := object_table(table, column)).body:
            yield objects
        yield from failure_galleries(table, column)
        yield from slide_tables(table, column)
    yield from by_size(table)

    if not all(record.is_external for _, record in table.records):
        yield Heading("Costs", 3)
        yield from cost_charts(table)
        yield from (cost_table(table, column) for column in columns)
