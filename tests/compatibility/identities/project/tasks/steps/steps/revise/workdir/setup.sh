#!/bin/bash
touch prepared
