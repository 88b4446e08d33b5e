cimport cython
from libc.stdint cimport int64_t, uint8_t

cdef int64_t _TYPE, _DELIVERY, _ID, _LEDGER, _ENTRY, _MESSAGE, _MOST_HEADER_BYTES


@cython.final
cdef class Framer:
    cdef const int64_t[::1] ledgers, ids, offsets
    cdef const uint8_t[::1] data, before, in_id, after
    cdef uint8_t[::1] target
    cdef int64_t given, size

    @cython.locals(index=int64_t, start=int64_t, end=int64_t)
    cpdef frames(self, indexes, bint with_broker_metadata)
    @cython.locals(length=int64_t, at=int64_t)
    cdef int64_t after_broker_metadata(self, int64_t start, int64_t end) except -1
    @cython.locals(id_size=int64_t, delivery_size=int64_t, command_size=int64_t)
    cdef int put_header(self, int64_t ledger, int64_t entry, int64_t entry_size) except -1
    @cython.locals(index=int64_t)
    cdef int put_size(self, int64_t size) except -1
    @cython.locals(last=int64_t, at=int64_t)
    cdef int put_field(self, int64_t tag, int64_t number) except -1
    cdef int put(self, const uint8_t[::1] source, int64_t start, int64_t end) except -1


@cython.locals(size=int64_t)
cdef int64_t _varint_size(int64_t number) noexcept
