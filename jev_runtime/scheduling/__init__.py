"""Who goes next. Each module guards a different resource.

admission   a full queue's places: refuses a key that holds more than its share
priority    the event loop and a pool's places: bulk work waits for interactive requests
coalescing  calls to the encoder: concurrent short texts travel together
batching    a CPU model's forward passes
hedging     a frozen replica: an overdue read goes to a second one too
"""
