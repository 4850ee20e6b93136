"""The array functions over several machines, on MPI and on Dask."""
