from google.protobuf import descriptor_pb2 as _descriptor_pb2
from google.protobuf import descriptor as _descriptor
from typing import ClassVar as _ClassVar

DESCRIPTOR: _descriptor.FileDescriptor
FLOAT_INPUT_FIELD_NUMBER: _ClassVar[int]
float_input: _descriptor.FieldDescriptor
INDEX_INPUT_FIELD_NUMBER: _ClassVar[int]
index_input: _descriptor.FieldDescriptor
FLOAT_OUTPUT_FIELD_NUMBER: _ClassVar[int]
float_output: _descriptor.FieldDescriptor
INDEX_OUTPUT_FIELD_NUMBER: _ClassVar[int]
index_output: _descriptor.FieldDescriptor
AXIS_FIELD_NUMBER: _ClassVar[int]
axis: _descriptor.FieldDescriptor
DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
default_value: _descriptor.FieldDescriptor
PRESENCE_MATTERS_FIELD_NUMBER: _ClassVar[int]
presence_matters: _descriptor.FieldDescriptor
