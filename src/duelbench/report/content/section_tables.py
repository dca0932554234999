"""The tables that follow a section's times in every format, if its cells have such figures."""

from duelbench.report.content import agreement_table, generation_table, load_table
from duelbench.report.content.listing import Listing
from duelbench.report.content.sections import Section


def tables_of(section: Section) -> list[Listing]:
    listings = (
        table.listing_of(section) for table in (load_table, generation_table, agreement_table)
    )
    return [listing for listing in listings if listing]
