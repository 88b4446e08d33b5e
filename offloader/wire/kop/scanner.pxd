cimport cython
from libc.stdint cimport int64_t, uint8_t


@cython.final
cdef class Scanner:
    cdef const uint8_t[::1] data
    cdef int64_t size, at

    @cython.locals(index=int64_t, length=int64_t, deltas=int64_t[::1], delays=int64_t[::1], starts=int64_t[::1], ends=int64_t[::1])
    cpdef scan(self, int64_t count)
    @cython.locals(byte=int64_t, is_negative=int64_t, value=int64_t, shift=int64_t)
    cdef inline int64_t number(self) except? -9
    cdef inline int64_t byte(self) except -1
