# Generated from proto/muster/v1 by generate_api.py. Do not edit.
import typing
from collections.abc import MutableMapping, MutableSequence
from datetime import datetime, timedelta, tzinfo

_M = typing.TypeVar("_M", bound=Message)

class Message:
    DESCRIPTOR: typing.ClassVar[typing.Any]
    def __init__(self, **fields: object) -> None: ...
    @classmethod
    def FromString(cls: type[_M], data: bytes) -> _M: ...
    def SerializeToString(self) -> bytes: ...
    def HasField(self, name: str) -> bool: ...
    def CopyFrom(self: _M, other: _M) -> None: ...
    def ClearField(self, name: str) -> None: ...

class _Any(Message):
    type_url: str
    value: bytes

class _Duration(Message):
    seconds: int
    nanos: int
    def ToTimedelta(self) -> timedelta: ...

class _Timestamp(Message):
    seconds: int
    nanos: int
    def ToDatetime(self, tzinfo: tzinfo | None = None) -> datetime: ...

POOL: typing.Any
FILES: list[typing.Any]

class ErrorInfo(Message):
    reason: int
    explanation: Explanation

class StatusDetails(Message):
    code: int
    message: str
    details: MutableSequence[_Any]

class Explanation(Message):
    summary: str
    obstacles: MutableSequence[Obstacle]
    hint: str
    wait: str
    reason: str
    place: int
    estimated_start: _Timestamp
    preempted_job_ids: MutableSequence[str]
    blocking_job_ids: MutableSequence[str]

class Obstacle(Message):
    hardware: str
    gpus: int
    nodes: int
    cause: str
    reason: str

class JobSpec(Message):
    name: str
    command: Command
    trainer: TrainerSpec
    launch: str
    env: MutableMapping[str, str]
    secrets: MutableSequence[str]
    tags: MutableMapping[str, str]
    resources: Resources
    precision: MutableSequence[str]
    fallback_after: _Duration
    never_fall_back: bool
    repick: str
    precision_guard: str
    requirements: Requirements
    python_env: str
    setup: str
    image: str
    workdir: Workdir
    inputs: MutableSequence[Input]
    mounts: MutableSequence[str]
    outputs: MutableSequence[str]
    outputs_to: str
    restarts: int
    checkpoint_dir: str
    resume_command: Command
    fresh_workdir: bool
    hang_timeout: _Duration
    never_hung: bool
    grace: _Duration
    after: MutableSequence[str]
    resume_from: str
    sweep: Sweep
    queue: str
    priority: int
    preemptible: bool
    time_limit: _Duration
    trainer_findings: TrainerFindings
    script_findings: ScriptFindings

class ScriptFindings(Message):
    default_precision: bool
    default_launch: bool
    findings: MutableSequence[Finding]

class Finding(Message):
    kind: str
    evidence: str
    action: str
    job_id: str
    launch: str

class Input(Message):
    path: str
    tree: str
    source: str
    url: str

class Sweep(Message):
    axes: MutableSequence[SweepAxis]
    max_running: int

class SweepAxis(Message):
    name: str
    values: MutableSequence[str]

class Requirements(Message):
    cuda: str
    rocm: str
    python: MutableSequence[str]

class Command(Message):
    shell: str
    args: MutableSequence[str]

class Workdir(Message):
    tree: str
    path: str
    left_out: MutableMapping[str, str]

class Resources(Message):
    gpus: int
    all_gpus: bool
    min_gpus: int
    procs: int
    nodes: int
    uneven: bool
    cpus: int
    memory_bytes: int
    disk_bytes: int
    labels: MutableMapping[str, str]
    gpu_memory_bytes: int
    vendors: MutableSequence[str]
    arch: MutableMapping[str, str]
    models: MutableSequence[str]
    exclude_models: MutableSequence[str]
    mix_models: str
    fp8: bool

class TrainerSpec(Message):
    model: str
    revision: str
    data: str
    data_format: str
    text_column: str
    prompt_column: str
    completion_column: str
    messages_column: str
    packing: bool
    validation_split: float
    layers: int
    width: int
    heads: int
    method: str
    lora_rank: int
    lora_alpha: float
    lora_dropout: float
    lora_targets: str
    output: str
    epochs: float
    steps: int
    batch_size: int
    sequence_length: int
    learning_rate: float
    warmup_steps: int
    weight_decay: float
    clip_norm: float
    seed: int
    checkpoint_every: str
    keep_checkpoints: int
    memory: str
    micro_batch_size: int
    gradient_checkpointing: bool
    shard_optimizer: bool
    offload_optimizer: bool

class TrainerFindings(Message):
    model_config: str
    repository: str
    steps: int
    steps_estimated: bool
    trusted_models: MutableSequence[str]

class Job(Message):
    id: str
    name: str
    state: str
    state_reason: str
    precision: str
    spec: JobSpec
    owner: str
    submit_time: _Timestamp
    end_time: _Timestamp
    exit_code: int
    attempts: MutableSequence[Attempt]
    checkpoint: str
    progress: Progress
    sweep: SweepMembership
    collected: bool
    root_cause: RootCause
    timeline: MutableSequence[TimelineEvent]
    goodput: Goodput
    ending: bool
    delivered_to: str

class RootCause(Message):
    kind: str
    message: str
    rank: int
    node: str
    device: str
    output: str
    next_step: str
    exit_code: int

class TimelineEvent(Message):
    time: _Timestamp
    attempt: int
    kind: str
    description: str

class Goodput(Message):
    useful_rank_seconds: float
    allocated_rank_seconds: float
    ratio: float

class Straggler(Message):
    rank: int
    node: str
    slowdown: float

class SweepMembership(Message):
    id: str
    name: str
    values: MutableMapping[str, str]
    max_running: int

class Attempt(Message):
    number: int
    phase: str
    placement: Placement
    start_time: _Timestamp
    end_time: _Timestamp
    outcome: str
    reason: str
    warnings: MutableSequence[str]
    root_cause: RootCause
    straggler: Straggler
    nodes_with_unstored_files: MutableSequence[str]

class Placement(Message):
    precision: str
    precision_reason: str
    vendor: str
    world_size: int
    nodes: MutableSequence[NodeShare]
    native_precisions: MutableSequence[str]

class NodeShare(Message):
    node: str
    first_rank: int
    ranks: int
    device_ids: MutableSequence[str]
    hardware: str
    simulated: bool
    device_models: MutableSequence[str]

class Progress(Message):
    step: int
    total_steps: int
    metrics: MutableMapping[str, float]
    precision: str

class FindMissingBlobsRequest(Message):
    digests: MutableSequence[str]

class FindMissingBlobsResponse(Message):
    digests: MutableSequence[str]
    partial_bytes: MutableMapping[str, int]
    takes_more_chunks: bool

class BlobChunk(Message):
    digest: str
    data: bytes
    last: bool
    offset: int
    size_bytes: int

class UploadBlobsRequest(Message):
    chunk: BlobChunk
    more_chunks: MutableSequence[BlobChunk]
    job: JobSpec

class UploadBlobsResponse(Message): ...

class DownloadBlobsRequest(Message):
    digests: MutableSequence[str]
    offsets: MutableMapping[str, int]
    takes_more_chunks: bool
    is_checked_by_caller: bool

class DownloadBlobsResponse(Message):
    chunk: BlobChunk
    more_chunks: MutableSequence[BlobChunk]

class DescribeStorageRequest(Message): ...

class DescribeStorageResponse(Message):
    shared_folders: MutableSequence[str]
    blob_folder: str
    marker_file: str
    direct_access: DirectAccess

class DirectAccess(Message):
    min_bytes: int
    max_upload_bytes: int
    part_bytes: int

class SignedRequest(Message):
    url: str
    headers: MutableMapping[str, str]

class SignDownloadsRequest(Message):
    digests: MutableSequence[str]

class SignDownloadsResponse(Message):
    requests: MutableSequence[SignedRequest]

class SignUploadRequest(Message):
    digest: str
    size_bytes: int
    part: int
    md5: bytes

class SignUploadResponse(Message):
    request: SignedRequest
    etag: str

class FinishUploadsRequest(Message):
    class Blob(Message): ...
    blobs: MutableSequence[Blob]

class FinishUploadsResponse(Message):
    missing_digests: MutableSequence[str]

class FileTree(Message):
    entries: MutableSequence[FileEntry]

class FileEntry(Message):
    path: bytes
    digest: str
    link_target: bytes
    folder: bool
    deleted: bool
    size_bytes: int
    mode: int
    inherited: bool
    modified_nanos: int

class Audience(Message):
    program: str
    time_zone: MutableSequence[UtcOffset]

class UtcOffset(Message):
    start: int
    seconds: int
    name: str

class Printout(Message):
    spans: MutableSequence[Span]

class Span(Message):
    text: str
    style: int

class ProgressLine(Message):
    text: str
    fraction: float

class Ending(Message):
    timed_out: bool
    exit_code: int
    table: Printout
    failure: str
    failure_after_output: str
    advice: str

class Bookmark(Message):
    class Entry(Message): ...
    jobs: MutableMapping[str, Entry]
    reason: str
    reason_time: int

class ParseJobRequest(Message):
    text: bytes
    file_name: str
    overrides: MutableSequence[Override]
    command: MutableSequence[str]
    base_job: str
    resume: bool
    folder: str
    home: str
    implies_gpus: bool

class Override(Message):
    path: MutableSequence[str]
    value: str
    literal: bool
    origin: str

class ParseJobResponse(Message):
    spec: JobSpec
    workdir: str
    inputs: MutableSequence[str]

class PlanJobRequest(Message):
    spec: JobSpec
    wait_for_hardware: bool
    check_only: bool
    audience: Audience

class PlanJobResponse(Message):
    starts_now: bool
    placement: Placement
    explanation: Explanation
    notes: MutableSequence[str]
    memory_plan: TrainerMemoryPlan
    printout: Printout

class TrainerMemoryPlan(Message):
    micro_batch_size: int
    gradient_checkpointing: bool
    shard_optimizer: bool
    offload_optimizer: bool
    device_bytes: int
    host_bytes: int
    available_bytes: int

class SubmitJobRequest(Message):
    spec: JobSpec
    request_id: str
    wait_for_hardware: bool
    audience: Audience

class SubmitJobResponse(Message):
    job: Job
    notes: MutableSequence[str]
    sweep_job_ids: MutableSequence[str]
    printout: Printout

class GetJobRequest(Message):
    job: str

class GetJobResponse(Message):
    job: Job

class ListJobsRequest(Message):
    page_size: int
    page_token: str
    states: MutableSequence[str]
    name: str
    tags: MutableMapping[str, str]
    sweep: str
    owner: str
    queue: str

class ListJobsResponse(Message):
    jobs: MutableSequence[Job]
    next_page_token: str

class WatchJobRequest(Message):
    job: str

class WatchJobResponse(Message):
    job: Job

class ShowJobsRequest(Message):
    filter: ListJobsRequest
    limit: int
    audience: Audience

class ShowJobsResponse(Message):
    printout: Printout

class ShowStatusRequest(Message):
    job: str
    audience: Audience

class ShowStatusResponse(Message):
    printout: Printout

class FollowJobRequest(Message):
    job: str
    audience: Audience
    bookmark: Bookmark
    quiet: bool
    timeout: _Duration
    private_cluster: bool

class FollowJobResponse(Message):
    id: str
    remarks: MutableSequence[str]
    bookmark: Bookmark
    progress: ProgressLine
    waiting_job: str
    summary: str
    ending: Ending

class ExplainJobRequest(Message):
    job: str
    audience: Audience

class ExplainJobResponse(Message):
    job: Job
    explanation: Explanation
    printout: Printout

class StopJobRequest(Message):
    job: str
    no_save: bool
    check_only: bool
    audience: Audience

class StopJobResponse(Message):
    job: Job
    ended: bool
    printout: Printout

class DeleteJobFilesRequest(Message):
    job: str

class DeleteJobFilesResponse(Message):
    job_ids: MutableSequence[str]

class ReadLogsRequest(Message):
    job: str
    follow: bool
    rank: int
    after: MutableSequence[LogPosition]

class LogPosition(Message):
    attempt: int
    node_index: int
    offset: int

class LogChunk(Message):
    rank: int
    world_size: int
    data: bytes
    position: LogPosition

class ReadLogsResponse(Message):
    chunks: MutableSequence[LogChunk]

class ListJobFilesRequest(Message):
    job: str
    attempt: int
    all: bool

class ListJobFilesResponse(Message):
    entries: MutableSequence[FileEntry]

class ReadMetricsRequest(Message):
    job: str

class MetricSample(Message):
    attempt: int
    step: int
    values: MutableMapping[str, float]

class ReadMetricsResponse(Message):
    samples: MutableSequence[MetricSample]

class ListNodesRequest(Message):
    page_size: int
    page_token: str
    state: str
    labels: MutableMapping[str, str]

class ListNodesResponse(Message):
    nodes: MutableSequence[Node]
    next_page_token: str

class Node(Message):
    name: str
    state: str
    state_reason: str
    simulated: bool
    address: str
    labels: MutableMapping[str, str]
    cpus: int
    memory_bytes: int
    disk_bytes: int
    driver_version: str
    cuda_version: str
    devices: MutableSequence[Device]
    job_ids: MutableSequence[str]
    agent_version: str
    rocm_version: str
    pythons: MutableSequence[Python]
    pythons_pending: bool
    problems: MutableSequence[Problem]
    trainer_lacks: MutableSequence[str]
    container_runtime: str
    one_user_at_a_time: bool

class Problem(Message):
    description: str
    fix: str
    stops_node: bool

class Python(Message):
    name: str
    path: str
    version: str
    packages: MutableMapping[str, str]
    torch_backend: str
    torch_runtime: str
    torch_archs: MutableSequence[str]
    error: str

class Device(Message):
    id: str
    vendor: str
    model: str
    arch: str
    pci_id: int
    index: int
    memory_bytes: int
    precisions: MutableSequence[str]
    precision_reasons: MutableMapping[str, str]
    job_id: str
    unavailable_reason: str
    pci_address: str
    fp8: bool
    unified_memory: bool
    parent_id: str
    numa_node: int
    near_cpus: MutableSequence[int]
    links: MutableMapping[str, str]
    fault: str
    unidentified: bool
    measurement: Measurement
    warnings: MutableSequence[str]
    telemetry: Telemetry
    drained: bool

class Measurement(Message):
    precisions: MutableMapping[str, MeasuredPrecision]
    runs: int
    error: str

class MeasuredPrecision(Message):
    gflops: float
    lowest_speedup: float
    highest_speedup: float
    correct: bool
    problem: str

class Telemetry(Message):
    utilization_percent: int
    memory_used_bytes: int
    temperature_celsius: int
    power_watts: float

class CreateSignInCodeRequest(Message): ...

class CreateSignInCodeResponse(Message):
    url: str
    code: str
    valid_seconds: int
    loopback: bool

class SetSecretRequest(Message):
    name: str
    value: bytes

class SetSecretResponse(Message): ...

class ListSecretsRequest(Message): ...

class ListSecretsResponse(Message):
    secrets: MutableSequence[Secret]

class Secret(Message):
    name: str
    update_time: _Timestamp

class DeleteSecretRequest(Message):
    name: str

class DeleteSecretResponse(Message): ...

class ListQueuesRequest(Message): ...

class ListQueuesResponse(Message):
    queues: MutableSequence[Queue]
    users: MutableSequence[UserShare]
    pools: MutableSequence[Pool]
    total_gpus: int
    config_error: str
    default_queue: str

class Queue(Message):
    name: str
    total: Quota
    models: MutableSequence[Quota]
    max_priority: int
    time_limit: _Duration
    running_jobs: int
    pending_jobs: int
    pending_gpus: int
    members: MutableSequence[str]
    max_gpus_per_user: int

class Quota(Message):
    model: str
    guaranteed_gpus: int
    max_gpus: int
    used_gpus: int
    borrowed_gpus: int

class UserShare(Message):
    name: str
    used_gpus: int
    pending_gpus: int
    recent_hours: float
    share: float

class Pool(Message):
    name: str
    hardware: str
    max_nodes: int
    nodes: int
    busy_nodes: int
    pending_jobs: int
    pending_gpus: int
    wanted_nodes: int

class GetUsageRequest(Message):
    by: MutableSequence[str]
    since: _Timestamp
    until: _Timestamp

class GetUsageResponse(Message):
    rows: MutableSequence[Usage]
    gpu_hours: float

class Usage(Message):
    user: str
    queue: str
    model: str
    precision: str
    gpu_hours: float
    share: float

class ExportHistoryRequest(Message):
    since: _Timestamp

class ExportHistoryResponse(Message):
    fleet: str
    trace: str
    jobs: int

class ReloadConfigRequest(Message): ...

class ReloadConfigResponse(Message):
    needs_restart: MutableSequence[str]
