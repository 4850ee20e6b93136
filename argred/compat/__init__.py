"""All that touches what loopy and PyOpenCL do not document, and isl: private names, subclasses, workarounds."""
