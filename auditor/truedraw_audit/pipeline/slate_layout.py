"""Resolves how the rows of a flat log that share a request are read: as slates, or as separate impressions."""

from truedraw_audit.aggregates.profile import Profile
from truedraw_audit.aggregates.scan import Scan
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.source_protocol import Source
from truedraw_audit.joins.flat_slates import SlotMap
from truedraw_audit.readers.column_usage import get_column_usage


def resolve_slot_map(log: Source, scan: Scan) -> SlotMap | None:
    """Return the slot of each position if the log's rows are to be assembled into slates, and otherwise None.

    Raises:
        AuditError: The log has conditional propensities, but no request ids or no integer positions.
    """
    usage = get_column_usage(log)
    if not usage.has_conditional_propensities or not scan.surfaces:
        return None
    subject = f"{log.name}: the propensities in {usage.columns_by_role['conditional_propensity'][0]!r} are conditional"
    if "conditional_propensity" in usage.partial_roles:
        raise AuditError(f"{subject}, but other files have marginal ones; audit the two kinds separately")
    if not any(surface.request_id_count or not surface.selected_count for surface in scan.surfaces.values()):
        raise AuditError(f"{subject}, so each row needs its request; pass --column request_id=NAME")
    if (slot_map := SlotMap.from_dictionary(scan.dictionaries.get("position"))) is None:
        raise AuditError(
            f"{subject}, so each row needs its slot as an integer from 0 or 1; pass --column position=NAME"
        )
    return slot_map


def list_slate_notes(slot_map: SlotMap | None, profile: Profile) -> list[str]:
    if slot_map is not None:
        return [
            "The rows of each request were read as one slate, with conditional propensities. A request that lacks its "
            "last slots is a shorter slate."
        ]
    if profile.request_propensities is not None:
        return [
            "Each propensity was read as the marginal probability of its item at its position. If it is conditional on "
            "the request's earlier slots, pass --column conditional_propensity=NAME."
        ]
    return []
