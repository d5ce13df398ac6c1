# Fails if one of FILES includes a header of this project from outside the ALLOWED folders.

list(JOIN ALLOWED "|" pattern)
foreach(file ${FILES})
  file(STRINGS ${file} includes REGEX "^#include \"(core|engine|server|embedded|tests)/")
  list(FILTER includes EXCLUDE REGEX "\"(${pattern})/")
  if(includes)
    list(JOIN ALLOWED ", " folders)
    message(FATAL_ERROR "${file} has ${includes}, but its layer may include only ${folders}")
  endif()
endforeach()
