"""Bringing back a registered model's files, which leave the journal once they are delivered."""

from __future__ import annotations

import posixpath

from ray_trackers.common.notices import say
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.journal import attachments
from ray_trackers.journal.cleanup import expect_delivery
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.runs.file_copying import Source, list_files


def restore_models(journal: Journal, checkout: Checkout, destination_id: str) -> None:
    """Take each model that a destination lacks from its checkpoint, if that is unchanged."""
    delivered = CursorFile(journal, destination_id).load().last_artifact
    for model, _ in journal.read(only=records.Artifact):
        if not isinstance(model, records.Artifact) or model.source != records.REGISTERED_MODEL:
            continue
        snapshot = journal.directory / attachments.SNAPSHOTS / posixpath.basename(model.path or "")
        # The digest also keeps a journal from someone else from naming any other files.
        is_traceable = {"checkpoint", "sha256"} <= model.metadata.keys()
        is_inside = snapshot.name.isalnum() and not snapshot.parent.is_symlink()
        if model.number <= delivered or not (is_traceable and is_inside) or snapshot.exists():
            continue
        try:
            files = list_files(_checkpoint_of(model, journal, checkout))
            if not files:
                raise attachments.AttachmentError("its checkpoint was deleted")
            if sum(file.size_bytes for file in files.values()) == model.size_bytes:
                for name, file in files.items():
                    (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                    file.copy_to(snapshot / name)
            if not snapshot.exists() or attachments.digest_of(snapshot) != model.metadata["sha256"]:
                raise attachments.AttachmentError("its checkpoint has been written over")
            expect_delivery(snapshot, model.number, [destination_id])
        except (OSError, attachments.AttachmentError) as error:
            attachments.discard(snapshot)
            say(f"model {model.name} cannot be sent: {explain(error)}")


def _checkpoint_of(model: records.Artifact, journal: Journal, checkout: Checkout) -> Source:
    folder = model.metadata["checkpoint"]
    if checkout.uri is None:
        return Source(None, posixpath.normpath(journal.run_directory / folder))
    storage = RemoteFolder.from_uri(checkout.uri)
    run = journal.run_directory.relative_to(checkout.root)
    return Source(storage.filesystem, posixpath.normpath(f"{storage.path}/{run}/{folder}"))
