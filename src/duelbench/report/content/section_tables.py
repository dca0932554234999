"""The tables that follow a section's times in every format, if its cells have such figures."""

from duelbench.report.content import agreement_table, generation_table, load_table, profile_tables
from duelbench.report.content.listing import Listing
from duelbench.report.content.sections import Section


def tables_of(section: Section) -> list[Listing]:
    listings = (
        load_table.listing_of(section),
        generation_table.listing_of(section),
        agreement_table.listing_of(section),
        profile_tables.kinds_listing(section),
        profile_tables.limits_listing(section),
    )
    return [listing for listing in listings if listing]
