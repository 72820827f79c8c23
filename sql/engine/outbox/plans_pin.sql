-- A queue is empty one moment and huge the next, so its statistics must not choose the plan.
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
