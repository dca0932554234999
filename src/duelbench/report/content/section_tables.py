"""The tables that follow a section's times in every format, if its cells have such figures."""

from duelbench.report.content import agreement_table, generation_table
from duelbench.report.content.listing import Listing
from duelbench.report.content.sections import Section


def tables_of(section: Section) -> list[Listing]:
    listings = (generation_table.listing_of(section), agreement_table.listing_of(section))
    return [listing for listing in listings if listing]
