"""Every limit and interval in one place. `docs/reliability.md` states those that users meet."""

# What one result or config may hold. A value past a limit is dropped, and named in a warning.
MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_KEY_CHARACTERS = 1_000
MAX_TEXT_CHARACTERS = 1_000_000
MAX_ALERT_CHARACTERS = 10_000
MAX_MEDIA_BYTES = 1 << 30
#: Of the values that `excludes` hides in a config, this many are looked for in all other text.
MAX_EXCLUDED_TEXTS = 1_000

#: Of what a run prints, `capture_output` keeps this much of the start and of the end.
OUTPUT_START_CHARACTERS = 1_000_000
OUTPUT_END_CHARACTERS = 200_000
#: What a process has logged to a run elsewhere, and the host has not yet journalled. Past this,
#: `log` waits.
BACKLOG_BYTES = 8 << 20
#: No call waits for a host that has been out of reach for this long.
UNREACHABLE_SECONDS = 5.0

#: How often `follow_tensorboard` looks for new events.
FOLLOW_SECONDS = 1.0
#: How often `system_metrics` measures a run that is well under way.
SYSTEM_METRICS_SECONDS = 10.0

#: The least time between two batches of a run: long enough for them to pay off, and short
#: enough that, with W&B's own second, a result shows within five.
BATCH_SECONDS = 2.0
BATCH_RECORDS = 500
BATCH_VALUES = 5_000
BATCH_BYTES = 1 << 20

#: A supervisor that was started with its callback waits this long for the sweep.
HEAD_START_SECONDS = 30.0
#: For one callback: 64 running trials, and 16 runs that have ended or paused.
MAX_PROCESSES = 80
#: A process that others are waiting for gets this long, so that opening its run pays off.
TURN_SECONDS = 2.0
#: A process that has finished a run waits this long for the next.
IDLE_SECONDS = 5.0
#: It is replaced instead once it has grown by this much, or holds more than these.
REUSE_GROWTH_BYTES = 256 << 20
REUSE_DESCRIPTORS = 64
REUSE_THREADS = 24

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 5.0
#: The most that a server's `Retry-After` is heeded.
LONGEST_THROTTLE_SECONDS = 300.0
#: A process that dies this often within the window is not started again.
MAX_CRASHES = 6
CRASH_WINDOW_SECONDS = 60.0

UPLOAD_TIMEOUT_SECONDS = 1800.0
#: The wait at the end, or for a process to make way, gives up after this long without progress.
STALL_SECONDS = 25.0
#: An upload shows no progress until it is done. It is given time at the usual rate, and down to
#: the slowest while its file is being read. Buffers and proxies can swallow all of a file long
#: before the store has it, so the reading may pause for the quiet time.
USUAL_UPLOAD_BYTES_PER_SECOND = 1 << 20
SLOWEST_UPLOAD_BYTES_PER_SECOND = 8 << 10
QUIET_UPLOAD_SECONDS = 120.0
#: The wait after Ctrl-C. Ray needs a moment as well, and all must be over within 10 s.
INTERRUPT_SECONDS = 5.0
#: Once the user's process has stopped waiting, or died: how long delivery may make no progress.
DRAIN_SECONDS = 45.0

#: Checkpoint snapshots that wait for upload, for one callback. See `SNAPSHOT_BUDGET_VARIABLE`.
SNAPSHOT_BUDGET_GIB = 20.0
SNAPSHOT_BUDGET_VARIABLE = "RAY_TRACKERS_SNAPSHOT_GIB"
#: How often a spooled journal is copied to remote storage.
MIRROR_SECONDS = 10.0
#: A snapshot is copied there too once it has waited this long. Most are gone within seconds.
WAITING_SECONDS = 20.0
#: Whoever has not renewed its lease in remote storage for this long is taken for dead.
LEASE_SECONDS = 45.0

#: A run has stalled once it is silent for this long, and this many times its longest wait so far.
SILENCE_SECONDS = 60.0
SILENCE_FACTOR = 5
#: In place of the former, while neither it nor another trial has shown a pace.
EARLY_SILENCE_SECONDS = 600.0
#: A destination that fails for this long is worth an alert.
OUTAGE_SECONDS = 60.0
#: After a message, those that are like it are only counted for this long.
ALERT_QUIET_SECONDS = 300.0
#: How long an alert is tried again, and how long the process's exit waits for the last ones.
ALERT_RETRY_SECONDS = 600.0
ALERT_EXIT_SECONDS = 5.0
#: How often a sweep looks for requests to stop a trial: on its own disk, and in remote storage.
STOP_POLL_SECONDS = 0.25
REMOTE_STOP_POLL_SECONDS = 5.0
