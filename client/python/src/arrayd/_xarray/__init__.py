"""All that knows of xarray. It is imported only once xarray itself has been."""
