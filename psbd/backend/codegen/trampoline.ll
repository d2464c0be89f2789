; The way from Python into every CPU kernel: a built-in function with the METH_FASTCALL convention.
;
; It checks the arguments, and puts two words for each in a frame: an array's address and size, an integer, a double,
; or the two parts of a complex number. Then it runs the kernel without the GIL.
; Its `self` is a bytes object that holds a %plan. %head, the start of each Python object, is defined before this text.

%plan = type { ptr, ptr, i64, [0 x %parameter] }  ; the kernel, numpy.ndarray, and the number of parameters
%parameter = type { i8, i8, i16 }                 ; NumPy's kind and item size, and an array's flags or else 0

; The first fields of NumPy 2's structures, as its C interface lays them out.
%array = type { %head, ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, ndim, shape, strides, base, dtype, flags
%dtype = type { %head, ptr, i8, i8, i8, i8, i32, i64, i64 } ; type, kind, char, byte order, -, number, flags, item size

@PyExc_TypeError = external global ptr
@nothing = private constant i8 0
@wrong_count = private constant [40 x i8] c"the kernel takes %zd arguments, not %zd\00"
@wrong_array = private constant [103 x i8]
  c"argument %zd of the kernel must be a contiguous, aligned 1-D array of type '%c%d', writable if written\00"

declare ptr @PyBytes_AsString(ptr)
declare { double, double } @PyComplex_AsCComplex(ptr)
declare ptr @PyErr_Format(ptr, ptr, ...)
declare ptr @PyErr_NoMemory()
declare ptr @PyErr_Occurred()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare i32 @PyObject_IsTrue(ptr)
declare i32 @PyType_IsSubtype(ptr, ptr)
declare ptr @Py_BuildValue(ptr, ...)

define ptr @kernel(ptr %self, ptr %arguments, i64 %given) nounwind {
start:
  %plan = call ptr @PyBytes_AsString(ptr %self)
  %kernel = load ptr, ptr %plan
  %ndarray.at = getelementptr %plan, ptr %plan, i64 0, i32 1
  %ndarray = load ptr, ptr %ndarray.at
  %count.at = getelementptr %plan, ptr %plan, i64 0, i32 2
  %count = load i64, ptr %count.at
  %frame = alloca [2 x i64], i64 %count
  %type_error = load ptr, ptr @PyExc_TypeError
  %is_complete = icmp eq i64 %given, %count
  br i1 %is_complete, label %argument, label %refuse_count

argument:
  %k = phi i64 [0, %start], [%next, %taken]
  %object.at = getelementptr ptr, ptr %arguments, i64 %k
  %object = load ptr, ptr %object.at
  %first = getelementptr [2 x i64], ptr %frame, i64 %k
  %second = getelementptr i64, ptr %first, i64 1
  %parameter.at = getelementptr %plan, ptr %plan, i64 0, i32 3, i64 %k
  %parameter = load %parameter, ptr %parameter.at
  %kind = extractvalue %parameter %parameter, 0
  %size.byte = extractvalue %parameter %parameter, 1
  %size = zext i8 %size.byte to i64
  %flags = extractvalue %parameter %parameter, 2
  %is_number = icmp eq i16 %flags, 0
  br i1 %is_number, label %number, label %class

class:
  %fields = getelementptr %head, ptr %object, i64 1
  %class.at = getelementptr ptr, ptr %fields, i64 -1  ; the last word of the head
  %its_class = load ptr, ptr %class.at
  %inherits = call i32 @PyType_IsSubtype(ptr %its_class, ptr %ndarray)
  %is_array = icmp ne i32 %inherits, 0
  br i1 %is_array, label %layout, label %refuse_array

layout:
  %array = load %array, ptr %object
  %dtype.at = extractvalue %array %array, 6
  %dtype = load %dtype, ptr %dtype.at
  %its_ndim = extractvalue %array %array, 2
  %its_flags = extractvalue %array %array, 7
  %its_kind = extractvalue %dtype %dtype, 2
  %its_order = extractvalue %dtype %dtype, 4
  %its_size = extractvalue %dtype %dtype, 8
  %low_flags = trunc i32 %its_flags to i16
  %met_flags = and i16 %low_flags, %flags
  %is_flat = icmp eq i32 %its_ndim, 1
  %has_flags = icmp eq i16 %met_flags, %flags
  %has_kind = icmp eq i8 %its_kind, %kind
  %has_size = icmp eq i64 %its_size, %size
  %is_native = icmp ne i8 %its_order, 62  ; '>'
  %has_layout = and i1 %is_flat, %has_flags
  %has_entries = and i1 %has_kind, %has_size
  %has_type = and i1 %has_entries, %is_native
  %fits = and i1 %has_layout, %has_type
  br i1 %fits, label %take_array, label %refuse_array

take_array:
  %data = extractvalue %array %array, 1
  %shape = extractvalue %array %array, 3
  %length = load i64, ptr %shape
  store ptr %data, ptr %first
  store i64 %length, ptr %second
  br label %taken

number:
  switch i8 %kind, label %take_integer [i8 98, label %take_truth  i8 99, label %take_complex  i8 102, label %take_float]

take_integer:
  %integer = call i64 @PyLong_AsLongLong(ptr %object)
  store i64 %integer, ptr %first
  br label %converted

take_truth:  ; 'b'
  %truth = call i32 @PyObject_IsTrue(ptr %object)
  %wide_truth = sext i32 %truth to i64
  store i64 %wide_truth, ptr %first
  br label %converted

take_complex:  ; 'c'
  %complex = call { double, double } @PyComplex_AsCComplex(ptr %object)
  store { double, double } %complex, ptr %first
  br label %converted

take_float:  ; 'f'
  %float = call double @PyFloat_AsDouble(ptr %object)
  store double %float, ptr %first
  br label %converted

converted:
  %error = call ptr @PyErr_Occurred()
  %is_sound = icmp eq ptr %error, null
  br i1 %is_sound, label %taken, label %raise

taken:
  %next = add i64 %k, 1
  %has_more = icmp slt i64 %next, %count
  br i1 %has_more, label %argument, label %run

run:
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %frame)
  call void @PyEval_RestoreThread(ptr %thread)
  %has_succeeded = icmp eq i32 %status, 0
  br i1 %has_succeeded, label %succeed, label %lack_memory

succeed:
  %none = call ptr (ptr, ...) @Py_BuildValue(ptr @nothing)
  ret ptr %none

lack_memory:
  call ptr @PyErr_NoMemory()
  br label %raise

refuse_count:
  call ptr (ptr, ptr, ...) @PyErr_Format(ptr %type_error, ptr @wrong_count, i64 %count, i64 %given)
  br label %raise

refuse_array:
  %letter = zext i8 %kind to i32
  %bytes = trunc i64 %size to i32
  call ptr (ptr, ptr, ...) @PyErr_Format(ptr %type_error, ptr @wrong_array, i64 %k, i32 %letter, i32 %bytes)
  br label %raise

raise:
  ret ptr null
}
