foreach(apis all ocl l0 cuda)
  string(REPLACE "_all" "" name "cal_setvars_${apis}.sh")
  configure_file(cal_setvars.sh.in ${CALRUN_BIN}/${name} @ONLY)
endforeach()
