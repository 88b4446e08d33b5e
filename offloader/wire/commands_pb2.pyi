from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ServerError(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    UNKNOWN_ERROR: _ClassVar[ServerError]
    METADATA_ERROR: _ClassVar[ServerError]
    PERSISTENCE_ERROR: _ClassVar[ServerError]
    AUTHENTICATION_ERROR: _ClassVar[ServerError]
    AUTHORIZATION_ERROR: _ClassVar[ServerError]
    CONSUMER_BUSY: _ClassVar[ServerError]
    SERVICE_NOT_READY: _ClassVar[ServerError]
    PRODUCER_HELD_BY_QUOTA: _ClassVar[ServerError]
    PRODUCER_REFUSED_BY_QUOTA: _ClassVar[ServerError]
    CHECKSUM_ERROR: _ClassVar[ServerError]
    UNSUPPORTED_VERSION: _ClassVar[ServerError]
    TOPIC_NOT_FOUND: _ClassVar[ServerError]
    SUBSCRIPTION_NOT_FOUND: _ClassVar[ServerError]
    CONSUMER_NOT_FOUND: _ClassVar[ServerError]
    TOO_MANY_REQUESTS: _ClassVar[ServerError]
    TOPIC_TERMINATED: _ClassVar[ServerError]
    PRODUCER_BUSY: _ClassVar[ServerError]
    INVALID_TOPIC_NAME: _ClassVar[ServerError]
    INCOMPATIBLE_SCHEMA: _ClassVar[ServerError]
    NOT_ALLOWED: _ClassVar[ServerError]
UNKNOWN_ERROR: ServerError
METADATA_ERROR: ServerError
PERSISTENCE_ERROR: ServerError
AUTHENTICATION_ERROR: ServerError
AUTHORIZATION_ERROR: ServerError
CONSUMER_BUSY: ServerError
SERVICE_NOT_READY: ServerError
PRODUCER_HELD_BY_QUOTA: ServerError
PRODUCER_REFUSED_BY_QUOTA: ServerError
CHECKSUM_ERROR: ServerError
UNSUPPORTED_VERSION: ServerError
TOPIC_NOT_FOUND: ServerError
SUBSCRIPTION_NOT_FOUND: ServerError
CONSUMER_NOT_FOUND: ServerError
TOO_MANY_REQUESTS: ServerError
TOPIC_TERMINATED: ServerError
PRODUCER_BUSY: ServerError
INVALID_TOPIC_NAME: ServerError
INCOMPATIBLE_SCHEMA: ServerError
NOT_ALLOWED: ServerError

class Property(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: bytes
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...

class NumericProperty(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: int
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[int] = ...) -> None: ...

class MessageId(_message.Message):
    __slots__ = ("ledger", "entry", "partition", "batch_index", "ack_set", "batch_size", "first_chunk")
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    BATCH_INDEX_FIELD_NUMBER: _ClassVar[int]
    ACK_SET_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    FIRST_CHUNK_FIELD_NUMBER: _ClassVar[int]
    ledger: int
    entry: int
    partition: int
    batch_index: int
    ack_set: _containers.RepeatedScalarFieldContainer[int]
    batch_size: int
    first_chunk: MessageId
    def __init__(self, ledger: _Optional[int] = ..., entry: _Optional[int] = ..., partition: _Optional[int] = ..., batch_index: _Optional[int] = ..., ack_set: _Optional[_Iterable[int]] = ..., batch_size: _Optional[int] = ..., first_chunk: _Optional[_Union[MessageId, _Mapping]] = ...) -> None: ...

class Schema(_message.Message):
    __slots__ = ("name", "data", "type", "properties")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    data: bytes
    type: int
    properties: _containers.RepeatedCompositeFieldContainer[Property]
    def __init__(self, name: _Optional[bytes] = ..., data: _Optional[bytes] = ..., type: _Optional[int] = ..., properties: _Optional[_Iterable[_Union[Property, _Mapping]]] = ...) -> None: ...

class Features(_message.Message):
    __slots__ = ("auth_refresh", "broker_entry_metadata", "partitions_without_auto_creation")
    AUTH_REFRESH_FIELD_NUMBER: _ClassVar[int]
    BROKER_ENTRY_METADATA_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_WITHOUT_AUTO_CREATION_FIELD_NUMBER: _ClassVar[int]
    auth_refresh: bool
    broker_entry_metadata: bool
    partitions_without_auto_creation: bool
    def __init__(self, auth_refresh: bool = ..., broker_entry_metadata: bool = ..., partitions_without_auto_creation: bool = ...) -> None: ...

class Connect(_message.Message):
    __slots__ = ("client_version", "auth_data", "protocol_version", "auth_method", "proxy_to_broker_url", "features")
    CLIENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    AUTH_DATA_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    AUTH_METHOD_FIELD_NUMBER: _ClassVar[int]
    PROXY_TO_BROKER_URL_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    client_version: bytes
    auth_data: bytes
    protocol_version: int
    auth_method: str
    proxy_to_broker_url: str
    features: Features
    def __init__(self, client_version: _Optional[bytes] = ..., auth_data: _Optional[bytes] = ..., protocol_version: _Optional[int] = ..., auth_method: _Optional[str] = ..., proxy_to_broker_url: _Optional[str] = ..., features: _Optional[_Union[Features, _Mapping]] = ...) -> None: ...

class Connected(_message.Message):
    __slots__ = ("server_version", "protocol_version", "max_message_size", "features")
    SERVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    server_version: str
    protocol_version: int
    max_message_size: int
    features: Features
    def __init__(self, server_version: _Optional[str] = ..., protocol_version: _Optional[int] = ..., max_message_size: _Optional[int] = ..., features: _Optional[_Union[Features, _Mapping]] = ...) -> None: ...

class AuthData(_message.Message):
    __slots__ = ("method", "data")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    method: str
    data: bytes
    def __init__(self, method: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class Auth(_message.Message):
    __slots__ = ("version", "data", "protocol_version")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    version: bytes
    data: AuthData
    protocol_version: int
    def __init__(self, version: _Optional[bytes] = ..., data: _Optional[_Union[AuthData, _Mapping]] = ..., protocol_version: _Optional[int] = ...) -> None: ...

class PartitionedMetadata(_message.Message):
    __slots__ = ("topic", "request_id", "allow_auto_creation")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ALLOW_AUTO_CREATION_FIELD_NUMBER: _ClassVar[int]
    topic: bytes
    request_id: int
    allow_auto_creation: bool
    def __init__(self, topic: _Optional[bytes] = ..., request_id: _Optional[int] = ..., allow_auto_creation: bool = ...) -> None: ...

class PartitionedMetadataResponse(_message.Message):
    __slots__ = ("partitions", "request_id", "result", "error", "message")
    class Result(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SUCCESS: _ClassVar[PartitionedMetadataResponse.Result]
        FAILED: _ClassVar[PartitionedMetadataResponse.Result]
    SUCCESS: PartitionedMetadataResponse.Result
    FAILED: PartitionedMetadataResponse.Result
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    partitions: int
    request_id: int
    result: int
    error: int
    message: bytes
    def __init__(self, partitions: _Optional[int] = ..., request_id: _Optional[int] = ..., result: _Optional[int] = ..., error: _Optional[int] = ..., message: _Optional[bytes] = ...) -> None: ...

class Lookup(_message.Message):
    __slots__ = ("topic", "request_id", "authoritative", "listener_name")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    AUTHORITATIVE_FIELD_NUMBER: _ClassVar[int]
    LISTENER_NAME_FIELD_NUMBER: _ClassVar[int]
    topic: bytes
    request_id: int
    authoritative: bool
    listener_name: str
    def __init__(self, topic: _Optional[bytes] = ..., request_id: _Optional[int] = ..., authoritative: bool = ..., listener_name: _Optional[str] = ...) -> None: ...

class LookupResponse(_message.Message):
    __slots__ = ("url", "tls_url", "result", "request_id", "authoritative", "error", "message", "proxy_through_service_url")
    class Result(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REDIRECT: _ClassVar[LookupResponse.Result]
        CONNECT: _ClassVar[LookupResponse.Result]
        FAILED: _ClassVar[LookupResponse.Result]
    REDIRECT: LookupResponse.Result
    CONNECT: LookupResponse.Result
    FAILED: LookupResponse.Result
    URL_FIELD_NUMBER: _ClassVar[int]
    TLS_URL_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    AUTHORITATIVE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PROXY_THROUGH_SERVICE_URL_FIELD_NUMBER: _ClassVar[int]
    url: str
    tls_url: str
    result: int
    request_id: int
    authoritative: bool
    error: int
    message: bytes
    proxy_through_service_url: bool
    def __init__(self, url: _Optional[str] = ..., tls_url: _Optional[str] = ..., result: _Optional[int] = ..., request_id: _Optional[int] = ..., authoritative: bool = ..., error: _Optional[int] = ..., message: _Optional[bytes] = ..., proxy_through_service_url: bool = ...) -> None: ...

class KeySharing(_message.Message):
    __slots__ = ("ranges",)
    class Range(_message.Message):
        __slots__ = ("start", "end")
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        start: int
        end: int
        def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...
    RANGES_FIELD_NUMBER: _ClassVar[int]
    ranges: _containers.RepeatedCompositeFieldContainer[KeySharing.Range]
    def __init__(self, ranges: _Optional[_Iterable[_Union[KeySharing.Range, _Mapping]]] = ...) -> None: ...

class Subscribe(_message.Message):
    __slots__ = ("topic", "subscription", "type", "consumer_id", "request_id", "consumer_name", "priority_level", "durable", "start", "metadata", "read_compacted", "schema", "initial_position", "force_topic_creation", "rollback_seconds", "key_sharing", "subscription_properties", "epoch")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        EXCLUSIVE: _ClassVar[Subscribe.Type]
        SHARED: _ClassVar[Subscribe.Type]
        FAILOVER: _ClassVar[Subscribe.Type]
        KEY_SHARED: _ClassVar[Subscribe.Type]
    EXCLUSIVE: Subscribe.Type
    SHARED: Subscribe.Type
    FAILOVER: Subscribe.Type
    KEY_SHARED: Subscribe.Type
    class InitialPosition(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        LATEST: _ClassVar[Subscribe.InitialPosition]
        EARLIEST: _ClassVar[Subscribe.InitialPosition]
    LATEST: Subscribe.InitialPosition
    EARLIEST: Subscribe.InitialPosition
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_NAME_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_LEVEL_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    READ_COMPACTED_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    INITIAL_POSITION_FIELD_NUMBER: _ClassVar[int]
    FORCE_TOPIC_CREATION_FIELD_NUMBER: _ClassVar[int]
    ROLLBACK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    KEY_SHARING_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPTION_PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    topic: bytes
    subscription: bytes
    type: int
    consumer_id: int
    request_id: int
    consumer_name: bytes
    priority_level: int
    durable: bool
    start: MessageId
    metadata: _containers.RepeatedCompositeFieldContainer[Property]
    read_compacted: bool
    schema: Schema
    initial_position: int
    force_topic_creation: bool
    rollback_seconds: int
    key_sharing: KeySharing
    subscription_properties: _containers.RepeatedCompositeFieldContainer[Property]
    epoch: int
    def __init__(self, topic: _Optional[bytes] = ..., subscription: _Optional[bytes] = ..., type: _Optional[int] = ..., consumer_id: _Optional[int] = ..., request_id: _Optional[int] = ..., consumer_name: _Optional[bytes] = ..., priority_level: _Optional[int] = ..., durable: bool = ..., start: _Optional[_Union[MessageId, _Mapping]] = ..., metadata: _Optional[_Iterable[_Union[Property, _Mapping]]] = ..., read_compacted: bool = ..., schema: _Optional[_Union[Schema, _Mapping]] = ..., initial_position: _Optional[int] = ..., force_topic_creation: bool = ..., rollback_seconds: _Optional[int] = ..., key_sharing: _Optional[_Union[KeySharing, _Mapping]] = ..., subscription_properties: _Optional[_Iterable[_Union[Property, _Mapping]]] = ..., epoch: _Optional[int] = ...) -> None: ...

class Flow(_message.Message):
    __slots__ = ("consumer_id", "permits")
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    PERMITS_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    permits: int
    def __init__(self, consumer_id: _Optional[int] = ..., permits: _Optional[int] = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("consumer_id", "id", "redelivery_count", "ack_set", "epoch")
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    REDELIVERY_COUNT_FIELD_NUMBER: _ClassVar[int]
    ACK_SET_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    id: MessageId
    redelivery_count: int
    ack_set: _containers.RepeatedScalarFieldContainer[int]
    epoch: int
    def __init__(self, consumer_id: _Optional[int] = ..., id: _Optional[_Union[MessageId, _Mapping]] = ..., redelivery_count: _Optional[int] = ..., ack_set: _Optional[_Iterable[int]] = ..., epoch: _Optional[int] = ...) -> None: ...

class Ack(_message.Message):
    __slots__ = ("consumer_id", "type", "ids", "properties", "transaction_low", "transaction_high", "request_id")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        INDIVIDUAL: _ClassVar[Ack.Type]
        CUMULATIVE: _ClassVar[Ack.Type]
    INDIVIDUAL: Ack.Type
    CUMULATIVE: Ack.Type
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_LOW_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_HIGH_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    type: int
    ids: _containers.RepeatedCompositeFieldContainer[MessageId]
    properties: _containers.RepeatedCompositeFieldContainer[NumericProperty]
    transaction_low: int
    transaction_high: int
    request_id: int
    def __init__(self, consumer_id: _Optional[int] = ..., type: _Optional[int] = ..., ids: _Optional[_Iterable[_Union[MessageId, _Mapping]]] = ..., properties: _Optional[_Iterable[_Union[NumericProperty, _Mapping]]] = ..., transaction_low: _Optional[int] = ..., transaction_high: _Optional[int] = ..., request_id: _Optional[int] = ...) -> None: ...

class AckResponse(_message.Message):
    __slots__ = ("consumer_id", "transaction_low", "transaction_high", "error", "message", "request_id")
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_LOW_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_HIGH_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    transaction_low: int
    transaction_high: int
    error: int
    message: bytes
    request_id: int
    def __init__(self, consumer_id: _Optional[int] = ..., transaction_low: _Optional[int] = ..., transaction_high: _Optional[int] = ..., error: _Optional[int] = ..., message: _Optional[bytes] = ..., request_id: _Optional[int] = ...) -> None: ...

class Seek(_message.Message):
    __slots__ = ("consumer_id", "request_id", "id", "publish_time")
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_TIME_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    request_id: int
    id: MessageId
    publish_time: int
    def __init__(self, consumer_id: _Optional[int] = ..., request_id: _Optional[int] = ..., id: _Optional[_Union[MessageId, _Mapping]] = ..., publish_time: _Optional[int] = ...) -> None: ...

class Redeliver(_message.Message):
    __slots__ = ("consumer_id", "ids", "epoch")
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    ids: _containers.RepeatedCompositeFieldContainer[MessageId]
    epoch: int
    def __init__(self, consumer_id: _Optional[int] = ..., ids: _Optional[_Iterable[_Union[MessageId, _Mapping]]] = ..., epoch: _Optional[int] = ...) -> None: ...

class ConsumerRequest(_message.Message):
    __slots__ = ("consumer_id", "request_id")
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    request_id: int
    def __init__(self, consumer_id: _Optional[int] = ..., request_id: _Optional[int] = ...) -> None: ...

class ReachedEndOfTopic(_message.Message):
    __slots__ = ("consumer_id",)
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    def __init__(self, consumer_id: _Optional[int] = ...) -> None: ...

class ActiveConsumerChange(_message.Message):
    __slots__ = ("consumer_id", "is_active")
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    IS_ACTIVE_FIELD_NUMBER: _ClassVar[int]
    consumer_id: int
    is_active: bool
    def __init__(self, consumer_id: _Optional[int] = ..., is_active: bool = ...) -> None: ...

class ListTopics(_message.Message):
    __slots__ = ("request_id", "namespace", "mode")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PERSISTENT: _ClassVar[ListTopics.Mode]
        NON_PERSISTENT: _ClassVar[ListTopics.Mode]
        ALL: _ClassVar[ListTopics.Mode]
    PERSISTENT: ListTopics.Mode
    NON_PERSISTENT: ListTopics.Mode
    ALL: ListTopics.Mode
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    namespace: bytes
    mode: int
    def __init__(self, request_id: _Optional[int] = ..., namespace: _Optional[bytes] = ..., mode: _Optional[int] = ...) -> None: ...

class ListTopicsResponse(_message.Message):
    __slots__ = ("request_id", "topics")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    topics: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, request_id: _Optional[int] = ..., topics: _Optional[_Iterable[bytes]] = ...) -> None: ...

class LastMessageIdResponse(_message.Message):
    __slots__ = ("last", "request_id", "mark_delete")
    LAST_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    MARK_DELETE_FIELD_NUMBER: _ClassVar[int]
    last: MessageId
    request_id: int
    mark_delete: MessageId
    def __init__(self, last: _Optional[_Union[MessageId, _Mapping]] = ..., request_id: _Optional[int] = ..., mark_delete: _Optional[_Union[MessageId, _Mapping]] = ...) -> None: ...

class GetSchema(_message.Message):
    __slots__ = ("request_id", "topic", "version")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    topic: bytes
    version: bytes
    def __init__(self, request_id: _Optional[int] = ..., topic: _Optional[bytes] = ..., version: _Optional[bytes] = ...) -> None: ...

class GetSchemaResponse(_message.Message):
    __slots__ = ("request_id", "error", "message", "schema", "version")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    error: int
    message: bytes
    schema: Schema
    version: bytes
    def __init__(self, request_id: _Optional[int] = ..., error: _Optional[int] = ..., message: _Optional[bytes] = ..., schema: _Optional[_Union[Schema, _Mapping]] = ..., version: _Optional[bytes] = ...) -> None: ...

class GetOrCreateSchema(_message.Message):
    __slots__ = ("request_id", "topic", "schema")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    topic: bytes
    schema: Schema
    def __init__(self, request_id: _Optional[int] = ..., topic: _Optional[bytes] = ..., schema: _Optional[_Union[Schema, _Mapping]] = ...) -> None: ...

class GetOrCreateSchemaResponse(_message.Message):
    __slots__ = ("request_id", "error", "message", "version")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    error: int
    message: bytes
    version: bytes
    def __init__(self, request_id: _Optional[int] = ..., error: _Optional[int] = ..., message: _Optional[bytes] = ..., version: _Optional[bytes] = ...) -> None: ...

class Producer(_message.Message):
    __slots__ = ("topic", "producer_id", "request_id", "name", "encrypted", "schema")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PRODUCER_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENCRYPTED_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    topic: bytes
    producer_id: int
    request_id: int
    name: bytes
    encrypted: bool
    schema: Schema
    def __init__(self, topic: _Optional[bytes] = ..., producer_id: _Optional[int] = ..., request_id: _Optional[int] = ..., name: _Optional[bytes] = ..., encrypted: bool = ..., schema: _Optional[_Union[Schema, _Mapping]] = ...) -> None: ...

class ProducerSuccess(_message.Message):
    __slots__ = ("request_id", "name", "last_sequence_id", "schema_version")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_ID_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_VERSION_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    name: bytes
    last_sequence_id: int
    schema_version: bytes
    def __init__(self, request_id: _Optional[int] = ..., name: _Optional[bytes] = ..., last_sequence_id: _Optional[int] = ..., schema_version: _Optional[bytes] = ...) -> None: ...

class CloseProducer(_message.Message):
    __slots__ = ("producer_id", "request_id")
    PRODUCER_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    producer_id: int
    request_id: int
    def __init__(self, producer_id: _Optional[int] = ..., request_id: _Optional[int] = ...) -> None: ...

class Send(_message.Message):
    __slots__ = ("producer_id", "sequence_id", "num_messages", "is_chunk")
    PRODUCER_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_ID_FIELD_NUMBER: _ClassVar[int]
    NUM_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    IS_CHUNK_FIELD_NUMBER: _ClassVar[int]
    producer_id: int
    sequence_id: int
    num_messages: int
    is_chunk: bool
    def __init__(self, producer_id: _Optional[int] = ..., sequence_id: _Optional[int] = ..., num_messages: _Optional[int] = ..., is_chunk: bool = ...) -> None: ...

class SendReceipt(_message.Message):
    __slots__ = ("producer_id", "sequence_id", "id")
    PRODUCER_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_ID_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    producer_id: int
    sequence_id: int
    id: MessageId
    def __init__(self, producer_id: _Optional[int] = ..., sequence_id: _Optional[int] = ..., id: _Optional[_Union[MessageId, _Mapping]] = ...) -> None: ...

class SendError(_message.Message):
    __slots__ = ("producer_id", "sequence_id", "error", "message")
    PRODUCER_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    producer_id: int
    sequence_id: int
    error: int
    message: bytes
    def __init__(self, producer_id: _Optional[int] = ..., sequence_id: _Optional[int] = ..., error: _Optional[int] = ..., message: _Optional[bytes] = ...) -> None: ...

class Success(_message.Message):
    __slots__ = ("request_id",)
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    def __init__(self, request_id: _Optional[int] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("request_id", "error", "message")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    error: int
    message: bytes
    def __init__(self, request_id: _Optional[int] = ..., error: _Optional[int] = ..., message: _Optional[bytes] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ConsumerStats(_message.Message):
    __slots__ = ("request_id", "consumer_id")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    consumer_id: int
    def __init__(self, request_id: _Optional[int] = ..., consumer_id: _Optional[int] = ...) -> None: ...

class ConsumerStatsResponse(_message.Message):
    __slots__ = ("request_id",)
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    def __init__(self, request_id: _Optional[int] = ...) -> None: ...

class CoordinatorConnect(_message.Message):
    __slots__ = ("request_id", "coordinator")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    COORDINATOR_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    coordinator: int
    def __init__(self, request_id: _Optional[int] = ..., coordinator: _Optional[int] = ...) -> None: ...

class CoordinatorRequest(_message.Message):
    __slots__ = ("request_id", "coordinator")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    COORDINATOR_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    coordinator: int
    def __init__(self, request_id: _Optional[int] = ..., coordinator: _Optional[int] = ...) -> None: ...

class TopicMigrated(_message.Message):
    __slots__ = ("producer_or_consumer_id",)
    PRODUCER_OR_CONSUMER_ID_FIELD_NUMBER: _ClassVar[int]
    producer_or_consumer_id: int
    def __init__(self, producer_or_consumer_id: _Optional[int] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("type", "connect", "connected", "subscribe", "producer", "send", "send_receipt", "send_error", "message", "ack", "flow", "unsubscribe", "success", "error", "close_producer", "close_consumer", "producer_success", "ping", "pong", "redeliver", "partitioned_metadata", "partitioned_metadata_response", "lookup", "lookup_response", "consumer_stats", "consumer_stats_response", "reached_end_of_topic", "seek", "get_last_message_id", "get_last_message_id_response", "active_consumer_change", "list_topics", "list_topics_response", "get_schema", "get_schema_response", "auth_challenge", "auth_response", "ack_response", "get_or_create_schema", "get_or_create_schema_response", "new_transaction", "add_partition_to_transaction", "add_subscription_to_transaction", "end_transaction", "coordinator_connect", "topic_migrated")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CONNECT: _ClassVar[Command.Type]
        CONNECTED: _ClassVar[Command.Type]
        SUBSCRIBE: _ClassVar[Command.Type]
        PRODUCER: _ClassVar[Command.Type]
        SEND: _ClassVar[Command.Type]
        SEND_RECEIPT: _ClassVar[Command.Type]
        SEND_ERROR: _ClassVar[Command.Type]
        MESSAGE: _ClassVar[Command.Type]
        ACK: _ClassVar[Command.Type]
        FLOW: _ClassVar[Command.Type]
        UNSUBSCRIBE: _ClassVar[Command.Type]
        SUCCESS: _ClassVar[Command.Type]
        ERROR: _ClassVar[Command.Type]
        CLOSE_PRODUCER: _ClassVar[Command.Type]
        CLOSE_CONSUMER: _ClassVar[Command.Type]
        PRODUCER_SUCCESS: _ClassVar[Command.Type]
        PING: _ClassVar[Command.Type]
        PONG: _ClassVar[Command.Type]
        REDELIVER: _ClassVar[Command.Type]
        PARTITIONED_METADATA: _ClassVar[Command.Type]
        PARTITIONED_METADATA_RESPONSE: _ClassVar[Command.Type]
        LOOKUP: _ClassVar[Command.Type]
        LOOKUP_RESPONSE: _ClassVar[Command.Type]
        CONSUMER_STATS: _ClassVar[Command.Type]
        CONSUMER_STATS_RESPONSE: _ClassVar[Command.Type]
        REACHED_END_OF_TOPIC: _ClassVar[Command.Type]
        SEEK: _ClassVar[Command.Type]
        GET_LAST_MESSAGE_ID: _ClassVar[Command.Type]
        GET_LAST_MESSAGE_ID_RESPONSE: _ClassVar[Command.Type]
        ACTIVE_CONSUMER_CHANGE: _ClassVar[Command.Type]
        LIST_TOPICS: _ClassVar[Command.Type]
        LIST_TOPICS_RESPONSE: _ClassVar[Command.Type]
        GET_SCHEMA: _ClassVar[Command.Type]
        GET_SCHEMA_RESPONSE: _ClassVar[Command.Type]
        AUTH_CHALLENGE: _ClassVar[Command.Type]
        AUTH_RESPONSE: _ClassVar[Command.Type]
        ACK_RESPONSE: _ClassVar[Command.Type]
        GET_OR_CREATE_SCHEMA: _ClassVar[Command.Type]
        GET_OR_CREATE_SCHEMA_RESPONSE: _ClassVar[Command.Type]
        NEW_TRANSACTION: _ClassVar[Command.Type]
        ADD_PARTITION_TO_TRANSACTION: _ClassVar[Command.Type]
        ADD_SUBSCRIPTION_TO_TRANSACTION: _ClassVar[Command.Type]
        END_TRANSACTION: _ClassVar[Command.Type]
        COORDINATOR_CONNECT: _ClassVar[Command.Type]
        TOPIC_MIGRATED: _ClassVar[Command.Type]
    CONNECT: Command.Type
    CONNECTED: Command.Type
    SUBSCRIBE: Command.Type
    PRODUCER: Command.Type
    SEND: Command.Type
    SEND_RECEIPT: Command.Type
    SEND_ERROR: Command.Type
    MESSAGE: Command.Type
    ACK: Command.Type
    FLOW: Command.Type
    UNSUBSCRIBE: Command.Type
    SUCCESS: Command.Type
    ERROR: Command.Type
    CLOSE_PRODUCER: Command.Type
    CLOSE_CONSUMER: Command.Type
    PRODUCER_SUCCESS: Command.Type
    PING: Command.Type
    PONG: Command.Type
    REDELIVER: Command.Type
    PARTITIONED_METADATA: Command.Type
    PARTITIONED_METADATA_RESPONSE: Command.Type
    LOOKUP: Command.Type
    LOOKUP_RESPONSE: Command.Type
    CONSUMER_STATS: Command.Type
    CONSUMER_STATS_RESPONSE: Command.Type
    REACHED_END_OF_TOPIC: Command.Type
    SEEK: Command.Type
    GET_LAST_MESSAGE_ID: Command.Type
    GET_LAST_MESSAGE_ID_RESPONSE: Command.Type
    ACTIVE_CONSUMER_CHANGE: Command.Type
    LIST_TOPICS: Command.Type
    LIST_TOPICS_RESPONSE: Command.Type
    GET_SCHEMA: Command.Type
    GET_SCHEMA_RESPONSE: Command.Type
    AUTH_CHALLENGE: Command.Type
    AUTH_RESPONSE: Command.Type
    ACK_RESPONSE: Command.Type
    GET_OR_CREATE_SCHEMA: Command.Type
    GET_OR_CREATE_SCHEMA_RESPONSE: Command.Type
    NEW_TRANSACTION: Command.Type
    ADD_PARTITION_TO_TRANSACTION: Command.Type
    ADD_SUBSCRIPTION_TO_TRANSACTION: Command.Type
    END_TRANSACTION: Command.Type
    COORDINATOR_CONNECT: Command.Type
    TOPIC_MIGRATED: Command.Type
    TYPE_FIELD_NUMBER: _ClassVar[int]
    CONNECT_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    PRODUCER_FIELD_NUMBER: _ClassVar[int]
    SEND_FIELD_NUMBER: _ClassVar[int]
    SEND_RECEIPT_FIELD_NUMBER: _ClassVar[int]
    SEND_ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    FLOW_FIELD_NUMBER: _ClassVar[int]
    UNSUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    CLOSE_PRODUCER_FIELD_NUMBER: _ClassVar[int]
    CLOSE_CONSUMER_FIELD_NUMBER: _ClassVar[int]
    PRODUCER_SUCCESS_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    REDELIVER_FIELD_NUMBER: _ClassVar[int]
    PARTITIONED_METADATA_FIELD_NUMBER: _ClassVar[int]
    PARTITIONED_METADATA_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_STATS_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_STATS_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    REACHED_END_OF_TOPIC_FIELD_NUMBER: _ClassVar[int]
    SEEK_FIELD_NUMBER: _ClassVar[int]
    GET_LAST_MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    GET_LAST_MESSAGE_ID_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_CONSUMER_CHANGE_FIELD_NUMBER: _ClassVar[int]
    LIST_TOPICS_FIELD_NUMBER: _ClassVar[int]
    LIST_TOPICS_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    GET_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    GET_SCHEMA_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    AUTH_CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    AUTH_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ACK_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    GET_OR_CREATE_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    GET_OR_CREATE_SCHEMA_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    NEW_TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    ADD_PARTITION_TO_TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    ADD_SUBSCRIPTION_TO_TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    END_TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    COORDINATOR_CONNECT_FIELD_NUMBER: _ClassVar[int]
    TOPIC_MIGRATED_FIELD_NUMBER: _ClassVar[int]
    type: int
    connect: Connect
    connected: Connected
    subscribe: Subscribe
    producer: Producer
    send: Send
    send_receipt: SendReceipt
    send_error: SendError
    message: Delivery
    ack: Ack
    flow: Flow
    unsubscribe: ConsumerRequest
    success: Success
    error: Error
    close_producer: CloseProducer
    close_consumer: ConsumerRequest
    producer_success: ProducerSuccess
    ping: Empty
    pong: Empty
    redeliver: Redeliver
    partitioned_metadata: PartitionedMetadata
    partitioned_metadata_response: PartitionedMetadataResponse
    lookup: Lookup
    lookup_response: LookupResponse
    consumer_stats: ConsumerStats
    consumer_stats_response: ConsumerStatsResponse
    reached_end_of_topic: ReachedEndOfTopic
    seek: Seek
    get_last_message_id: ConsumerRequest
    get_last_message_id_response: LastMessageIdResponse
    active_consumer_change: ActiveConsumerChange
    list_topics: ListTopics
    list_topics_response: ListTopicsResponse
    get_schema: GetSchema
    get_schema_response: GetSchemaResponse
    auth_challenge: Auth
    auth_response: Auth
    ack_response: AckResponse
    get_or_create_schema: GetOrCreateSchema
    get_or_create_schema_response: GetOrCreateSchemaResponse
    new_transaction: CoordinatorRequest
    add_partition_to_transaction: CoordinatorRequest
    add_subscription_to_transaction: CoordinatorRequest
    end_transaction: CoordinatorRequest
    coordinator_connect: CoordinatorConnect
    topic_migrated: TopicMigrated
    def __init__(self, type: _Optional[int] = ..., connect: _Optional[_Union[Connect, _Mapping]] = ..., connected: _Optional[_Union[Connected, _Mapping]] = ..., subscribe: _Optional[_Union[Subscribe, _Mapping]] = ..., producer: _Optional[_Union[Producer, _Mapping]] = ..., send: _Optional[_Union[Send, _Mapping]] = ..., send_receipt: _Optional[_Union[SendReceipt, _Mapping]] = ..., send_error: _Optional[_Union[SendError, _Mapping]] = ..., message: _Optional[_Union[Delivery, _Mapping]] = ..., ack: _Optional[_Union[Ack, _Mapping]] = ..., flow: _Optional[_Union[Flow, _Mapping]] = ..., unsubscribe: _Optional[_Union[ConsumerRequest, _Mapping]] = ..., success: _Optional[_Union[Success, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., close_producer: _Optional[_Union[CloseProducer, _Mapping]] = ..., close_consumer: _Optional[_Union[ConsumerRequest, _Mapping]] = ..., producer_success: _Optional[_Union[ProducerSuccess, _Mapping]] = ..., ping: _Optional[_Union[Empty, _Mapping]] = ..., pong: _Optional[_Union[Empty, _Mapping]] = ..., redeliver: _Optional[_Union[Redeliver, _Mapping]] = ..., partitioned_metadata: _Optional[_Union[PartitionedMetadata, _Mapping]] = ..., partitioned_metadata_response: _Optional[_Union[PartitionedMetadataResponse, _Mapping]] = ..., lookup: _Optional[_Union[Lookup, _Mapping]] = ..., lookup_response: _Optional[_Union[LookupResponse, _Mapping]] = ..., consumer_stats: _Optional[_Union[ConsumerStats, _Mapping]] = ..., consumer_stats_response: _Optional[_Union[ConsumerStatsResponse, _Mapping]] = ..., reached_end_of_topic: _Optional[_Union[ReachedEndOfTopic, _Mapping]] = ..., seek: _Optional[_Union[Seek, _Mapping]] = ..., get_last_message_id: _Optional[_Union[ConsumerRequest, _Mapping]] = ..., get_last_message_id_response: _Optional[_Union[LastMessageIdResponse, _Mapping]] = ..., active_consumer_change: _Optional[_Union[ActiveConsumerChange, _Mapping]] = ..., list_topics: _Optional[_Union[ListTopics, _Mapping]] = ..., list_topics_response: _Optional[_Union[ListTopicsResponse, _Mapping]] = ..., get_schema: _Optional[_Union[GetSchema, _Mapping]] = ..., get_schema_response: _Optional[_Union[GetSchemaResponse, _Mapping]] = ..., auth_challenge: _Optional[_Union[Auth, _Mapping]] = ..., auth_response: _Optional[_Union[Auth, _Mapping]] = ..., ack_response: _Optional[_Union[AckResponse, _Mapping]] = ..., get_or_create_schema: _Optional[_Union[GetOrCreateSchema, _Mapping]] = ..., get_or_create_schema_response: _Optional[_Union[GetOrCreateSchemaResponse, _Mapping]] = ..., new_transaction: _Optional[_Union[CoordinatorRequest, _Mapping]] = ..., add_partition_to_transaction: _Optional[_Union[CoordinatorRequest, _Mapping]] = ..., add_subscription_to_transaction: _Optional[_Union[CoordinatorRequest, _Mapping]] = ..., end_transaction: _Optional[_Union[CoordinatorRequest, _Mapping]] = ..., coordinator_connect: _Optional[_Union[CoordinatorConnect, _Mapping]] = ..., topic_migrated: _Optional[_Union[TopicMigrated, _Mapping]] = ...) -> None: ...
