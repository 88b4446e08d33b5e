cimport cython
from libc.stdint cimport int64_t

from offloader.segment.kernels.buffers cimport Cells, Sink

cdef int64_t _MOST_OFFSET_DELTA, _USUAL_OVERHEAD


@cython.final
cdef class Recorder:
    cdef Cells keys, values, headers, names, texts
    cdef const int64_t[::1] offsets, timestamps
    cdef Sink sink

    @cython.locals(row=int64_t, later=int64_t, delay=int64_t, size=int64_t, is_full=bint)
    cpdef tuple records(self, int64_t first, int64_t stop, int64_t room)
    @cython.locals(size=int64_t)
    cdef int64_t likely_size(self, int64_t first, int64_t stop) except -1 nogil
    @cython.locals(size=int64_t, pair=int64_t)
    cdef inline int64_t content_size(self, int64_t row) except -1 nogil
    @cython.locals(pair=int64_t)
    cdef inline int put_content(self, int64_t row) except -1 nogil
    cdef inline int put_cell(self, Cells cells, int64_t row) except -1 nogil
    cdef inline int put_number(self, int64_t number) except -1 nogil


cdef inline int64_t _span(Cells cells, int64_t first, int64_t stop) except -1 nogil
cdef inline int64_t _cell_size(Cells cells, int64_t row) except -1 nogil
@cython.locals(rest=int64_t, size=int64_t)
cdef inline int64_t _number_size(int64_t number) noexcept nogil
