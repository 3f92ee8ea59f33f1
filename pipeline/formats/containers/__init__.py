"""The kinds of file that several formats share: archives and npz, HDF5, Arrow and Parquet, and pickles."""
