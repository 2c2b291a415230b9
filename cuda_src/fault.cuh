// Telling the host of bad input without making it wait. segarray/_faults.py reads the record.
#pragma once
#include "types.cuh"

struct Fault {
  uint4* record;
  u64 site;

  // One store, so that threads that race leave one whole report.
  void report(u64 value) const { *record = {u32(value), u32(value >> 32), u32(site), u32(site >> 32)}; }
};
